//! Sessions and their event logs in SQLite. It does not know how a turn runs.
//!
//! Start at [`Store`]. Its queries are grouped by table, in `sessions`, `listing`, `events`, `turns`, `memory`
//! and `audit`, and `schema` has the tables and their migrations. They read through `readers`, and
//! write through `queue`, whose other end is the [`Writer`]. `fork`, `purge` and `parts` are the jobs
//! that are too big for one transaction. `check` finds damage, and `salvage` rebuilds a damaged file.

mod audit;
mod check;
mod error;
mod events;
mod fork;
mod listing;
mod memory;
mod parts;
mod purge;
mod queue;
mod readers;
mod reserve;
mod salvage;
mod schema;
mod sessions;
#[cfg(test)]
mod tests;
mod turns;
mod writer;

use std::{path::Path, sync::Arc};

pub use error::StoreError;
pub use events::{NewEvent, Page, StoredEvent};
pub use listing::{Filter, Listing};
use queue::Queue;
use readers::Readers;
use rusqlite::Connection;
pub use sessions::SessionRecord;
use turnhouse_home::{Bell, Home};
pub use turns::{Submission, TurnState};
pub use writer::{Batch, Writer};

type Result<T> = std::result::Result<T, StoreError>;

/// What a big job reads or writes at once. No other session waits for more than this.
const STEP_BYTES: usize = 1024 * 1024;

/// Who is opening the store.
#[derive(Clone, Copy, PartialEq)]
pub enum Opener {
    /// The daemon, which owns the home. Only it rebuilds the file.
    Owner,
    /// A command, perhaps beside a running daemon.
    Visitor,
}

/// A handle to `sessions.db`, which holds sessions, their events, memories and the end of the audit
/// log. Clones share one writer and a few readers.
///
/// It guarantees that:
/// - A write is all or nothing, and survives `kill -9` once it has returned.
/// - A write that fails does not fail those that were committed with it.
/// - Damage costs only the records that it touches.
/// - A file in a later format is refused, and left as it is.
#[derive(Clone)]
pub struct Store {
    queue: Queue,
    readers: Arc<Readers>,
}

impl Store {
    /// Creates or migrates the database as needed. Writes ring `bell`, and wait until a thread has
    /// taken them to the writer.
    pub fn open(home: &Home, opener: Opener, bell: Bell) -> Result<(Self, Writer)> {
        let (queue, jobs) = Queue::new(bell);
        let readers = Arc::new(Readers::default());
        match Writer::open(home, opener, jobs, readers.clone()) {
            Ok(writer) => Ok((Self { queue, readers }, writer)),
            Err(error @ StoreError::Newer { .. }) => Err(error),
            Err(error) => Err(StoreError::Open { path: home.sessions_db(), source: error.into() }),
        }
    }

    /// Copies the database as it is now to a new file, and holds up no write. No queued turn will run
    /// from the copy, since it runs from the original.
    pub async fn snapshot(&self, to: &Path) -> Result<()> {
        let to = to.to_owned();
        self.read(move |db| {
            db.execute("VACUUM INTO CAST(? AS TEXT)", [to.as_os_str().as_encoded_bytes()])?;
            schema::run(&Connection::open(&to)?, "DELETE FROM turn_requests", [])
        })
        .await
    }

    /// Whether this entry of the data folder is one of the store's files, or a damaged one's.
    pub fn owns(home: &Home, entry: &Path) -> bool {
        let store = home.sessions_db();
        let companions =
            ["db", "db-wal", "db-shm", "db-journal"].map(|end| store.with_extension(end));
        companions.iter().any(|file| file == entry) || salvage::has_made(entry)
    }

    /// Runs a query off the async threads. If it meets a damaged page, it runs again once the file
    /// has been rebuilt.
    async fn read<T: Send + 'static>(
        &self,
        query: impl Fn(&Connection) -> Result<T> + Clone + Send + 'static,
    ) -> Result<T> {
        let generation = self.readers.generation();
        match self.readers.read(query.clone()).await {
            Err(damage @ StoreError::Corrupt(_)) => {
                self.queue.chore(move |writer| writer.rebuild_after(damage, generation)).await?;
                self.readers.read(query).await
            }
            result => result,
        }
    }
}
