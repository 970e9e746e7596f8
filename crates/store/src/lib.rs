//! Sessions and their event logs in SQLite. It does not know how a turn runs.
//!
//! Start at [`Store`]. Its queries are grouped by table, in `sessions`, `events`, `fork` and
//! `memory`. All of them write through `writer`, and `schema` has the tables and their migrations.

mod events;
mod fork;
mod memory;
mod schema;
mod sessions;
#[cfg(test)]
mod tests;
mod writer;

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use events::{NewEvent, Page, StoredEvent, TurnState};
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Serialize, de::DeserializeOwned};
pub use sessions::SessionRecord;
use turnhouse_home::IsAlone;
use writer::{Durability, Writer};

/// Why the store could not be opened, read or written. No message quotes a conversation.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the disk that holds the sessions is full; free some space and try again")]
    Full,
    #[error(
        "{} has format version {found}, and this Turnhouse knows only up to {}; \
         it was left untouched, so install a newer Turnhouse",
        path.display(),
        schema::VERSION
    )]
    Newer { path: PathBuf, found: u32 },
    #[error(
        "cannot open {}: {source}; mend it, or move it away to start with no sessions",
        path.display()
    )]
    Open { path: PathBuf, source: Box<StoreError> },
    #[error("the session store failed: {0}")]
    Sqlite(Arc<rusqlite::Error>),
    #[error(transparent)]
    Io(Arc<io::Error>),
    // serde's own message would quote the conversation.
    #[error("the session store holds a record that cannot be read")]
    Unreadable,
    #[error("the session store has stopped; restart the daemon")]
    Stopped,
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(rusqlite::ErrorCode::DiskFull) => Self::Full,
            _ => Self::Sqlite(error.into()),
        }
    }
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        Self::Io(error.into())
    }
}

impl From<serde_json::Error> for StoreError {
    fn from(_: serde_json::Error) -> Self {
        Self::Unreadable
    }
}

impl From<StoreError> for turnhouse_protocol::TurnError {
    fn from(error: StoreError) -> Self {
        Self::new(turnhouse_protocol::ErrorCode::Storage, error)
    }
}

type Result<T> = std::result::Result<T, StoreError>;

/// A handle to `sessions.db`, which holds sessions, their events, memories and the audit log's
/// checkpoint. Clones share one writer and one reader.
///
/// It guarantees that:
/// - A write is all or nothing, and survives `kill -9` once it has returned.
/// - Queueing or finishing a turn, forking and deleting also wait for the disk.
/// - A write that fails does not fail those that were committed with it.
/// - A file in a later format is refused, and left as it is.
#[derive(Clone)]
pub struct Store {
    writer: Writer,
    /// A connection of its own, so that a long replay holds up no write.
    reader: Arc<Mutex<Connection>>,
}

impl Store {
    /// Creates or migrates the database as needed, and starts the thread that writes it. While
    /// `is_alone` holds, a small write may be made on the caller's thread.
    pub fn open(path: &Path, is_alone: IsAlone) -> Result<Self> {
        let open = || {
            let writer = Writer::start(schema::open(path)?, is_alone)?;
            Ok(Self { writer, reader: Arc::new(Mutex::new(schema::connect(path)?)) })
        };
        open().map_err(|error| match error {
            StoreError::Newer { .. } => error,
            _ => StoreError::Open { path: path.to_owned(), source: Box::new(error) },
        })
    }

    /// Keeps the audit log's checkpoint, unless a later one is already kept.
    pub async fn save_checkpoint(&self, seq: u64, checkpoint: &impl Serialize) -> Result<()> {
        let json = serde_json::to_string(checkpoint)?;
        let save = move |db: &Connection| {
            db.prepare_cached(
                "INSERT INTO audit_checkpoint VALUES (1, ?1, ?2)
                 ON CONFLICT (only) DO UPDATE SET seq = ?1, json = ?2 WHERE seq <= ?1",
            )?
            .execute(params![seq, json])?;
            Ok(())
        };
        self.writer.write_small(Durability::Written, save).await
    }

    /// The audit log's checkpoint, if one has been saved.
    pub async fn checkpoint<T: DeserializeOwned + Send + 'static>(&self) -> Result<Option<T>> {
        self.read(|db| {
            let json: Option<String> = db
                .query_row("SELECT json FROM audit_checkpoint", [], |row| row.get(0))
                .optional()?;
            Ok(json.map(|json| serde_json::from_str(&json)).transpose()?)
        })
        .await
    }

    /// Runs a query on the reader, off the async threads.
    async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let reader = self.reader.clone();
        let result = tokio::task::spawn_blocking(move || query(&reader.lock())).await;
        result.map_err(|_| StoreError::Stopped)?
    }
}
