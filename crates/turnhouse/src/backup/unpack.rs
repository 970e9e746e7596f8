//! Restoring a backup. Nothing is put in its place until all of the file has been read and checked.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use tempfile::TempDir;
use turnhouse_home::{Home, Ownership};
use walkdir::WalkDir;

use super::{BackupError, CONFIG, DATA, FORMAT, Label, open, read_label, unreadable, unwritable};

const STAGE_PREFIX: &str = ".restore-";

pub(crate) fn unpack(home: &Home, file: &Path) -> Result<Label, BackupError> {
    let mut archive = open(file)?;
    let mut entries = archive.entries().map_err(unreadable(file))?;
    let label = read_label(&mut entries).ok_or_else(|| BackupError::NotABackup(file.to_owned()))?;
    if label.format > FORMAT {
        return Err(BackupError::Newer(label.version));
    }

    home.create()?;
    let _owner =
        Ownership::acquire(home).map_err(unwritable(home.data()))?.ok_or(BackupError::InUse)?;
    remove_stages(home);
    if let Some(found) = any_file(home) {
        return Err(BackupError::NotEmpty(found));
    }
    // One for each folder, since the two may be on different file systems.
    let stage = |folder| TempDir::with_prefix_in(STAGE_PREFIX, folder).map_err(unwritable(folder));
    let (config, data) = (stage(home.config())?, stage(home.data())?);
    let failed = |source: io::Error| match source.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::PermissionDenied => {
            unwritable(home.data())(source)
        }
        _ => BackupError::Damaged { path: file.to_owned(), source },
    };
    for entry in entries {
        let mut entry = entry.map_err(failed)?;
        let staging =
            if entry.path().map_err(failed)?.starts_with(CONFIG) { &config } else { &data };
        if !entry.unpack_in(staging).map_err(failed)? {
            return Err(failed(io::Error::other("a path in it leads out of the home")));
        }
    }
    // Its checksum is compared at its very end.
    io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(failed)?;

    move_into(&config.path().join(CONFIG), home.config()).map_err(unwritable(home.config()))?;
    move_into(&data.path().join(DATA), home.data()).map_err(unwritable(home.data()))?;
    Ok(label)
}

/// Removes what a restore that was cut short has left.
fn remove_stages(home: &Home) {
    for entry in [home.config(), home.data()].into_iter().flat_map(fs::read_dir).flatten().flatten()
    {
        if entry.file_name().to_string_lossy().starts_with(STAGE_PREFIX) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

/// Empty folders do not count, since any command makes those.
fn any_file(home: &Home) -> Option<PathBuf> {
    let all = [home.config(), home.data()].into_iter().flat_map(|folder| {
        WalkDir::new(folder)
            .min_depth(1)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(|entry| !home.is_transient(entry.path()))
    });
    all.flatten().find(|entry| !entry.file_type().is_dir()).map(|entry| entry.into_path())
}

fn move_into(staged: &Path, folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(staged).into_iter().flatten() {
        let entry = entry?;
        let place = folder.join(entry.file_name());
        // It holds no file.
        let _ = fs::remove_dir_all(&place);
        fs::rename(entry.path(), place)?;
    }
    Ok(rustix::fs::syncfs(File::open(folder)?)?)
}
