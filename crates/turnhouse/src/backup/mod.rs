//! A whole home in one file: a gzipped tar archive, so that ordinary tools can look into it.
//!
//! Its first entry is [`LABEL`]. The rest are under `config/` and `data/`, which are one folder in
//! some homes and two in others.

mod pack;
mod unpack;

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use flate2::read::GzDecoder;
pub(crate) use pack::pack;
use serde::{Deserialize, Serialize};
use tar::{Archive, Entries};
use turnhouse_daemon::RecordsError;
use turnhouse_gate::Refusal;
use turnhouse_home::HomeError;
use turnhouse_store::StoreError;
pub(crate) use unpack::unpack;

const LABEL: &str = "turnhouse-backup.json";
const FORMAT: u32 = 1;
const CONFIG: &str = "config";
const DATA: &str = "data";

/// What a backup says of itself.
#[derive(Serialize, Deserialize)]
pub(crate) struct Label {
    format: u32,
    /// Of the Turnhouse that made it.
    version: String,
    pub(crate) created_at: String,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum BackupError {
    #[error("cannot read {}: {source}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("cannot write {}: {source}", path.display())]
    Write { path: PathBuf, source: io::Error },
    #[error("cannot put {} in the backup: {source}", path.display())]
    Pack { path: PathBuf, source: io::Error },
    #[error("{} is in the home that it would back up; choose a place outside it", .0.display())]
    InsideHome(PathBuf),
    #[error("{} exists, and is not a backup that could be replaced; choose another name", .0.display())]
    Occupied(PathBuf),
    #[error("there is nothing to back up in {}; is TURNHOUSE_HOME right?", .0.display())]
    NoHome(PathBuf),
    #[error("{} is not a file that `turnhouse backup` made, or is no longer gzipped", .0.display())]
    NotABackup(PathBuf),
    #[error(
        "the backup was made by Turnhouse {0}, in a later format; restore it with that version"
    )]
    Newer(String),
    #[error("{} is damaged or cut short, so nothing was restored: {source}", path.display())]
    Damaged { path: PathBuf, source: io::Error },
    #[error(
        "a backup is restored only into an empty home, and this one has {}; \
         move the home away, or set TURNHOUSE_HOME to a new folder",
        .0.display()
    )]
    NotEmpty(PathBuf),
    #[error("a daemon is running in this home; `turnhouse stop` ends it")]
    InUse,
    #[error(transparent)]
    Home(#[from] HomeError),
    #[error(transparent)]
    Records(#[from] RecordsError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Audit(#[from] Refusal),
}

type Reader = GzDecoder<File>;

fn open(path: &Path) -> Result<Archive<Reader>, BackupError> {
    Ok(Archive::new(GzDecoder::new(File::open(path).map_err(unreadable(path))?)))
}

/// Reads the first entry. None unless that is a label.
fn read_label(entries: &mut Entries<'_, Reader>) -> Option<Label> {
    let entry = entries.next()?.ok().filter(|entry| *entry.path_bytes() == *LABEL.as_bytes())?;
    serde_json::from_reader(entry).ok()
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> BackupError {
    move |source| BackupError::Read { path: path.to_owned(), source }
}

fn unwritable(path: &Path) -> impl Fn(io::Error) -> BackupError {
    move |source| BackupError::Write { path: path.to_owned(), source }
}
