//! Replacing a damaged `sessions.db` with a new one, which has all that can still be read.

mod pages;
mod records;

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use rusqlite::Connection;
use tempfile::NamedTempFile;
use turnhouse_home::files;

use self::records::Salvage;
use crate::{
    Result, check,
    schema::{self, run},
};

/// Begins the name of each file that a rebuild works in.
const SCRATCH_PREFIX: &str = ".rebuild-";

/// Gives where the old file is kept. The new one lists `findings`, and what was lost, for `doctor`.
/// This process must have closed the file. If this fails, the file is as it was.
pub(crate) fn rebuild(path: &Path, findings: &[String]) -> Result<PathBuf> {
    let path = &path.canonicalize()?;
    let folder = path.parent().unwrap_or(path);
    let kept = folder.join(format!("sessions.{}.damaged", files::stamp()));
    let new = NamedTempFile::with_prefix_in(SCRATCH_PREFIX, folder)?;
    {
        let mut db = Connection::open(new.path())?;
        db.execute_batch("PRAGMA foreign_keys = OFF; PRAGMA journal_mode = OFF")?;
        schema::migrate(&mut db, path)?;
        let db = db.transaction()?;
        let mut salvage = Salvage::new(&db, path.metadata()?.len());
        pages::scan(path, |found| salvage.take(found))?;
        let mut findings = [findings.to_vec(), salvage.finish()?].concat();
        check::abridge(&mut findings);
        findings.push(format!(
            "the store was rebuilt, and the damaged file is kept as {}",
            kept.display()
        ));
        findings.iter().try_for_each(|finding| {
            run(&db, "INSERT INTO damage VALUES (?, ?)", [&files::stamp(), finding])
        })?;
        db.commit()?;
    }
    // A link, so that no crash finds the home without a store.
    fs::hard_link(path, &kept)
        .or_else(|_| fs::copy(path, &kept).and_then(|_| File::open(&kept)?.sync_all()))?;
    // A log is left if another process has the file open. It must not be applied to the new file.
    let _ = fs::rename(schema::wal_path(path), schema::wal_path(&kept));
    let _ = fs::remove_file(path.with_extension("db-shm"));
    new.persist(path).map_err(|error| error.error)?;
    files::sync_folder(folder)?;
    Ok(kept)
}

/// Whether a rebuild works in this file, or has set it aside.
pub(crate) fn has_made(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with(SCRATCH_PREFIX) || name.starts_with("sessions.") && name.contains(".damaged")
}

/// Removes the files that a rebuild was working in when its daemon died.
pub(crate) fn remove_leftovers(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(SCRATCH_PREFIX.as_bytes()) {
            let _ = fs::remove_file(entry.path());
        }
    }
}
