//! The thread that writes. Whatever is waiting shares one transaction and one sync.

use rusqlite::{Connection, TransactionBehavior};
use tokio::sync::{mpsc, oneshot};

use crate::{Result, StoreError};

const BATCH_WRITES: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Durability {
    /// Survives `kill -9`.
    Written,
    /// Survives a power cut.
    Synced,
}

type Apply = Box<dyn Fn(&Connection) -> Result<()> + Send>;

struct Write {
    apply: Apply,
    durability: Durability,
    done: oneshot::Sender<Result<()>>,
}

#[derive(Clone)]
pub(crate) struct Writer(mpsc::Sender<Write>);

struct WriterThread {
    db: Connection,
    durability: Option<Durability>,
}

impl Writer {
    pub(crate) fn start(db: Connection) -> Result<Self> {
        let (queue, writes) = mpsc::channel(BATCH_WRITES);
        let thread = WriterThread { db, durability: None };
        std::thread::Builder::new().name("store".into()).spawn(move || thread.run(writes))?;
        Ok(Self(queue))
    }

    /// `apply` is atomic, and runs again if the transaction that it shared has failed.
    pub(crate) async fn write(
        &self,
        durability: Durability,
        apply: impl Fn(&Connection) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let (done, result) = oneshot::channel();
        let _ = self.0.send(Write { apply: Box::new(apply), durability, done }).await;
        result.await.map_err(|_| StoreError::Stopped)?
    }
}

impl WriterThread {
    fn run(mut self, mut writes: mpsc::Receiver<Write>) {
        let mut batch = Vec::new();
        while writes.blocking_recv_many(&mut batch, BATCH_WRITES) > 0 {
            let shared = self.commit(&batch);
            for write in batch.drain(..) {
                // One write that does not fit must not fail the others.
                let result = shared.clone().or_else(|_| self.retry(&write));
                let _ = write.done.send(result);
            }
        }
    }

    fn retry(&mut self, write: &Write) -> Result<()> {
        // On a full disk, emptying the write-ahead log lets its space be used again.
        let _ = self.db.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
        self.commit(std::slice::from_ref(write)).inspect_err(|_| {
            // What the failed write took of the disk is given back; the audit log needs some too.
            let _ = self.db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        })
    }

    fn commit(&mut self, writes: &[Write]) -> Result<()> {
        let durability = writes.iter().map(|write| write.durability).max();
        if self.durability != durability {
            let mode = if durability == Some(Durability::Synced) { "FULL" } else { "NORMAL" };
            self.db.pragma_update(None, "synchronous", mode)?;
            self.durability = durability;
        }
        let transaction = self.db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        writes.iter().try_for_each(|write| (write.apply)(&transaction))?;
        Ok(transaction.commit()?)
    }
}
