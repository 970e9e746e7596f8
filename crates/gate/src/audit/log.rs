//! The async side of the log: a bounded queue to the thread that writes it.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use tokio::sync::{Notify, mpsc, oneshot, watch};
use turnhouse_home::{Home, IsAlone, SharedWriter};

use super::{
    head::Checkpoint,
    record::Record,
    writer::{BatchWriter, Durability, QueuedRecord, WriteResult, Writer},
};

/// Large, because each provider call in flight holds a place in the queue for its outcome.
const QUEUE_RECORDS: usize = 65_536;
const BATCH_RECORDS: usize = 1024;

/// A handle to the thread that appends to the log.
pub(crate) struct Log {
    queue: mpsc::Sender<QueuedRecord>,
    writer: Arc<SharedWriter<BatchWriter>>,
    checkpoints: watch::Receiver<Option<Checkpoint>>,
    unsynced: Arc<Notify>,
    /// Set once the daemon has begun to stop.
    closing: Arc<AtomicBool>,
}

/// A place in the queue, so that a record can be sent without waiting, as from `Drop`.
pub(crate) struct ReservedRecord {
    queue_permit: Option<mpsc::OwnedPermit<QueuedRecord>>,
    writer: Arc<SharedWriter<BatchWriter>>,
    durability: Durability,
    closing: Arc<AtomicBool>,
}

impl Log {
    pub(crate) fn start(
        home: &Home,
        writer: Writer,
        checkpoint: Option<Checkpoint>,
        is_alone: IsAlone,
    ) -> io::Result<Self> {
        let (queue, mut entries) = mpsc::channel(QUEUE_RECORDS);
        let (checkpoint_sender, checkpoints) = watch::channel(None);
        let unsynced = Arc::<Notify>::default();
        let writer =
            BatchWriter::new(home.clone(), writer, checkpoint, checkpoint_sender, unsynced.clone());
        let writer = Arc::new(SharedWriter::new(writer, is_alone));
        let shared = writer.clone();
        std::thread::Builder::new().name("audit".into()).spawn(move || {
            let mut batch = Vec::<QueuedRecord>::new();
            while entries.blocking_recv_many(&mut batch, BATCH_RECORDS) > 0 {
                // A flush may find nothing to sync, and so says nothing of the disk.
                let syncs = batch
                    .iter()
                    .any(|entry| entry.record.is_some() && entry.durability == Durability::Synced);
                shared.in_turn(batch.len(), syncs, |writer| writer.write(&mut batch));
            }
        })?;
        Ok(Self { queue, writer, checkpoints, unsynced, closing: Arc::default() })
    }

    /// Waits for room in the queue for one record.
    pub(crate) async fn reserve(&self, durability: Durability) -> ReservedRecord {
        let queue_permit = self.queue.clone().reserve_owned().await.ok();
        ReservedRecord {
            queue_permit,
            writer: self.writer.clone(),
            durability,
            closing: self.closing.clone(),
        }
    }

    pub(crate) async fn flush(&self, durability: Durability) -> WriteResult {
        self.reserve(durability).await.send(None).await
    }

    pub(crate) async fn unsynced(&self) {
        self.unsynced.notified().await;
    }

    pub(crate) fn begin_closing(&self) {
        self.closing.store(true, Ordering::SeqCst);
    }

    pub(crate) fn checkpoints(&self) -> watch::Receiver<Option<Checkpoint>> {
        self.checkpoints.clone()
    }
}

impl ReservedRecord {
    /// Writes or queues the record at once. The future only reports how the write went.
    pub(crate) fn write(self, record: Record) -> impl Future<Output = WriteResult> {
        self.send(Some(record))
    }

    pub(crate) fn log_is_closing(&self) -> bool {
        self.closing.load(Ordering::SeqCst)
    }

    fn send(self, record: Option<Record>) -> impl Future<Output = WriteResult> {
        let (done, written) = oneshot::channel();
        let is_flush = record.is_none();
        let mut unwritten = vec![QueuedRecord { record, durability: self.durability, done }];
        if !is_flush {
            self.writer.try_here(|writer| writer.write_at_once(&mut unwritten));
        }
        // The entry is still here unless this thread has just written it.
        if let Some((queue_permit, entry)) = self.queue_permit.zip(unwritten.pop()) {
            self.writer.queue();
            queue_permit.send(entry);
        }
        async {
            written.await.unwrap_or_else(|_| Err(io::Error::other("its writer has stopped").into()))
        }
    }
}
