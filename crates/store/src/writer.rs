//! The thread that writes. Whatever is waiting shares one transaction and one sync.

use std::{sync::Arc, time::Duration};

use rusqlite::{Connection, TransactionBehavior};
use tokio::sync::{mpsc, oneshot};
use turnhouse_home::{IsAlone, SharedWriter};

use crate::{Result, StoreError, schema::PATIENCE};

const BATCH_WRITES: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Durability {
    /// Survives `kill -9`.
    Written,
    /// Survives a power cut.
    Synced,
}

type Change<'a> = dyn Fn(&Connection) -> Result<()> + 'a;
type Apply = Box<dyn Fn(&Connection) -> Result<()> + Send>;

struct Write {
    apply: Apply,
    durability: Durability,
    done: oneshot::Sender<Result<()>>,
}

#[derive(Clone)]
pub(crate) struct Writer {
    queue: mpsc::Sender<Write>,
    shared: Arc<SharedWriter<Database>>,
}

struct Database {
    db: Connection,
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
                database.in_turn(batch.len(), syncs, |db| db.answer(durability, &mut batch));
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

    /// As `write`, for one that is known to be small.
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
    fn answer(&mut self, durability: Durability, batch: &mut Vec<Write>) {
        let shared = self.commit(durability, &|db| batch.iter().try_for_each(|it| (it.apply)(db)));
        for write in batch.drain(..) {
            // One write that does not fit must not fail the others.
            let result = shared.clone().or_else(|_| self.retry(&write));
            let _ = write.done.send(result);
        }
    }

    /// Fails if another process is writing.
    fn commit_at_once(&mut self, durability: Durability, apply: &Change<'_>) -> Result<()> {
        self.db.busy_timeout(Duration::ZERO)?;
        let committed = self.commit(durability, apply);
        let _ = self.db.busy_timeout(PATIENCE);
        committed
    }

    fn retry(&mut self, write: &Write) -> Result<()> {
        // On a full disk, emptying the write-ahead log lets its space be used again.
        let _ = self.db.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
        self.commit(write.durability, &*write.apply).inspect_err(|_| {
            // What the failed write took of the disk is given back; the audit log needs some too.
            let _ = self.db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        })
    }

    fn commit(&mut self, durability: Durability, apply: &Change<'_>) -> Result<()> {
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
