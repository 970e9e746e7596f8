//! The thread that writes. Whatever is waiting shares one transaction and one sync.

use std::{sync::Arc, time::Duration};

use rusqlite::{Connection, TransactionBehavior};
use tokio::sync::{mpsc, oneshot};
use tracing::debug_span;
use turnhouse_home::{IsAlone, SharedWriter};

use crate::{Result, StoreError, schema::LOCK_TIMEOUT};

/// The length of the queue, and so the most writes that share a transaction.
const BATCH_WRITES: usize = 256;

/// How safe a write is by the time that it returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Durability {
    /// Survives `kill -9`.
    Written,
    /// Survives a power cut.
    Synced,
}

/// The statements of one transaction.
type Change<'a> = dyn Fn(&Connection) -> Result<()> + 'a;
type Apply = Box<dyn Fn(&Connection) -> Result<()> + Send>;

/// One caller's change, waiting in the queue.
struct Write {
    apply: Apply,
    durability: Durability,
    done: oneshot::Sender<Result<()>>,
}

/// A handle to the only connection that writes.
#[derive(Clone)]
pub(crate) struct Writer {
    queue: mpsc::Sender<Write>,
    shared: Arc<SharedWriter<Database>>,
}

struct Database {
    db: Connection,
    /// What the connection's `synchronous` pragma was last set for.
    durability: Option<Durability>,
}

impl Writer {
    pub(crate) fn start(db: Connection, is_alone: IsAlone) -> Result<Self> {
        let (queue, mut writes) = mpsc::channel(BATCH_WRITES);
        let shared = Arc::new(SharedWriter::new(Database { db, durability: None }, is_alone));
        let database = shared.clone();
        std::thread::Builder::new().name("store".into()).spawn(move || {
            let mut batch = Vec::<Write>::new();
            while writes.blocking_recv_many(&mut batch, BATCH_WRITES) > 0 {
                let syncs = batch.iter().any(|write| write.durability == Durability::Synced);
                let durability = if syncs { Durability::Synced } else { Durability::Written };
                database.in_turn(batch.len(), syncs, |db| db.commit_batch(durability, &mut batch));
            }
        })?;
        Ok(Self { queue, shared })
    }

    /// `apply` is atomic, and runs again if the transaction that it shared has failed.
    pub(crate) async fn write(
        &self,
        durability: Durability,
        apply: impl Fn(&Connection) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let (done, result) = oneshot::channel();
        let place = self.queue.reserve().await.map_err(|_| StoreError::Stopped)?;
        self.shared.queue();
        place.send(Write { apply: Box::new(apply), durability, done });
        result.await.map_err(|_| StoreError::Stopped)?
    }

    /// As `write`, but on the caller's thread if that holds nothing up.
    pub(crate) async fn write_small(
        &self,
        durability: Durability,
        apply: impl Fn(&Connection) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        match self.shared.try_here(|database| database.commit_at_once(durability, &apply).ok()) {
            Some(()) => Ok(()),
            None => self.write(durability, apply).await,
        }
    }
}

impl Database {
    /// Commits the writes together, and tells each caller how its own went.
    fn commit_batch(&mut self, durability: Durability, batch: &mut Vec<Write>) {
        let apply_all = |db: &Connection| batch.iter().try_for_each(|write| (write.apply)(db));
        let together = self.commit(durability, batch.len(), &apply_all);
        for write in batch.drain(..) {
            // One write that does not fit must not fail the others.
            let result = together.clone().or_else(|_| self.retry_alone(&write));
            let _ = write.done.send(result);
        }
    }

    /// As `commit`, but fails instead of waiting for another process.
    fn commit_at_once(&mut self, durability: Durability, apply: &Change<'_>) -> Result<()> {
        self.db.busy_timeout(Duration::ZERO)?;
        let committed = self.commit(durability, 1, apply);
        let _ = self.db.busy_timeout(LOCK_TIMEOUT);
        committed
    }

    /// Gives a write a transaction of its own, after the one that it shared has failed.
    fn retry_alone(&mut self, write: &Write) -> Result<()> {
        // On a full disk, emptying the write-ahead log lets its space be used again.
        let _ = self.db.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
        self.commit(write.durability, 1, &*write.apply).inspect_err(|_| {
            // What the failed write took of the disk is given back; the audit log needs some too.
            let _ = self.db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        })
    }

    /// Runs one transaction. `writes` is the number of callers' writes that `apply` makes.
    fn commit(&mut self, durability: Durability, writes: usize, apply: &Change<'_>) -> Result<()> {
        let _span = debug_span!("store_commit", ?durability, writes).entered();
        if self.durability != Some(durability) {
            let mode = if durability == Durability::Synced { "FULL" } else { "NORMAL" };
            self.db.pragma_update(None, "synchronous", mode)?;
            self.durability = Some(durability);
        }
        let transaction = self.db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        apply(&transaction)?;
        Ok(transaction.commit()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_that_fails_does_not_fail_its_batch() {
        // Each write inserts one number, and a number can be inserted only once.
        let cases: [(&[u8], &[bool], u8); 3] = [
            (&[1, 2, 3], &[true, true, true], 3),
            (&[1, 1, 2], &[true, false, true], 2),
            (&[1, 1, 1], &[true, false, false], 1),
        ];
        for (numbers, successes, rows) in cases {
            let db = Connection::open_in_memory().unwrap();
            db.execute_batch("CREATE TABLE numbers (number INTEGER PRIMARY KEY)").unwrap();
            let mut database = Database { db, durability: None };
            let mut batch = Vec::new();
            let mut results = Vec::new();
            for &number in numbers {
                let apply: Apply = Box::new(move |db| {
                    db.execute("INSERT INTO numbers VALUES (?)", [number])?;
                    Ok(())
                });
                let (done, result) = oneshot::channel();
                batch.push(Write { apply, durability: Durability::Written, done });
                results.push(result);
            }
            database.commit_batch(Durability::Written, &mut batch);

            let found = results.iter_mut().map(|result| result.try_recv().unwrap().is_ok());
            assert_eq!(Vec::from_iter(found), successes);
            let count = database.db.query_row("SELECT count(*) FROM numbers", [], |row| row.get(0));
            assert_eq!(count, Ok(rows));
        }
    }
}
