use std::{io, path::PathBuf, sync::Arc};

use rusqlite::ErrorCode;
use turnhouse_home::files;
use turnhouse_protocol::TurnError;

use crate::schema;

/// Why the store could not be opened, read or written. No message quotes a conversation.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the disk that holds the sessions is full; free some space, or delete a session")]
    Full,
    #[error(
        "{} has format version {found}, and this Turnhouse knows only up to {}; \
         it was left untouched, so install a newer Turnhouse",
        path.display(),
        schema::VERSION
    )]
    Newer { path: PathBuf, found: u32 },
    #[error(
        "the daemon of an earlier version is using it, so it is not migrated yet; run `turnhouse restart`"
    )]
    InUseByOlder,
    #[error("cannot open {}: {source}", path.display())]
    Open { path: PathBuf, source: Box<StoreError> },
    #[error("the session store is damaged ({0}); run `turnhouse doctor --repair`")]
    Corrupt(Arc<rusqlite::Error>),
    #[error("no part of it is a session store; restore a backup, or move it away to start anew")]
    Foreign,
    #[error("the session store failed: {0}")]
    Sqlite(Arc<rusqlite::Error>),
    #[error("{0}; {advice}", advice = files::advice(.0, "mend the file or its folder"))]
    Io(Arc<io::Error>),
    #[error("the disk failed to take the sessions ({0}); mend it, and restart the daemon")]
    Unsynced(Arc<io::Error>),
    #[error("a stored record is damaged; `turnhouse doctor` says which")]
    Damaged,
    // serde's own message could quote the conversation.
    #[error("a record cannot be written as JSON, as when a path in it is not UTF-8")]
    Unwritable,
    #[error("the session store has stopped; restart the daemon")]
    Stopped,
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::Error::{IntegralValueOutOfRange, InvalidColumnType, Utf8Error};
        match (&error, error.sqlite_error_code()) {
            (_, Some(ErrorCode::DiskFull)) => Self::Full,
            (_, Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)) => {
                Self::Corrupt(error.into())
            }
            (IntegralValueOutOfRange(..) | InvalidColumnType(..) | Utf8Error(..), _) => {
                Self::Damaged
            }
            _ => Self::Sqlite(error.into()),
        }
    }
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull => Self::Full,
            _ => Self::Io(error.into()),
        }
    }
}

/// Only writing converts an error. What cannot be read is damage, and its reader says what follows.
impl From<serde_json::Error> for StoreError {
    fn from(_: serde_json::Error) -> Self {
        Self::Unwritable
    }
}

impl From<StoreError> for TurnError {
    fn from(error: StoreError) -> Self {
        Self::new(turnhouse_protocol::ErrorCode::Storage, error)
    }
}
