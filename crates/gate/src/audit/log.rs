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

use super::{Checkpoint, Record, Writer, writer::BatchWriter};

/// Each call in flight holds a place for its outcome.
const QUEUE_RECORDS: usize = 65_536;
const BATCH_RECORDS: usize = 1024;

pub(super) type Written = Result<(), Arc<io::Error>>;

/// When an append returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// The record would survive `kill -9`. It reaches the disk a moment later.
    Written,
    /// The record would survive a power cut.
    Synced,
}

pub(super) struct Entry {
    pub(super) record: Option<Record>,
    pub(super) durability: Durability,
    pub(super) done: oneshot::Sender<Written>,
}

pub(crate) struct Log {
    queue: mpsc::Sender<Entry>,
    writer: Arc<SharedWriter<BatchWriter>>,
    checkpoints: watch::Receiver<Option<Checkpoint>>,
    unsynced: Arc<Notify>,
    closing: Arc<AtomicBool>,
}

/// A place in the queue, so that a record can be sent without waiting, as from `Drop`.
pub(crate) struct Promise {
    place: Option<mpsc::OwnedPermit<Entry>>,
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
        let (announce, checkpoints) = watch::channel(None);
        let unsynced = Arc::<Notify>::default();
        let writer = BatchWriter::new(home.clone(), writer, checkpoint, announce, unsynced.clone());
        let writer = Arc::new(SharedWriter::new(writer, is_alone));
        let shared = writer.clone();
        std::thread::Builder::new().name("audit".into()).spawn(move || {
            let mut batch = Vec::<Entry>::new();
            while entries.blocking_recv_many(&mut batch, BATCH_RECORDS) > 0 {
                // A flush may find nothing to sync, and so says nothing of the disk.
                let syncs = batch
                    .iter()
                    .any(|it| it.record.is_some() && it.durability == Durability::Synced);
                shared.in_turn(batch.len(), syncs, |writer| writer.write(&mut batch));
            }
        })?;
        Ok(Self { queue, writer, checkpoints, unsynced, closing: Arc::default() })
    }

    pub(crate) async fn promise(&self, durability: Durability) -> Promise {
        let place = self.queue.clone().reserve_owned().await.ok();
        Promise { place, writer: self.writer.clone(), durability, closing: self.closing.clone() }
    }

    pub(crate) async fn flush(&self, durability: Durability) -> Written {
        self.promise(durability).await.send(None).await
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

impl Promise {
    /// Writes or queues the record at once. The future only reports how the write went.
    pub(crate) fn keep(self, record: Record) -> impl Future<Output = Written> {
        self.send(Some(record))
    }

    pub(crate) fn log_is_closing(&self) -> bool {
        self.closing.load(Ordering::SeqCst)
    }

    fn send(self, record: Option<Record>) -> impl Future<Output = Written> {
        let (done, written) = oneshot::channel();
        let is_flush = record.is_none();
        let mut unwritten = vec![Entry { record, durability: self.durability, done }];
        if !is_flush {
            self.writer.try_here(|writer| writer.write_at_once(&mut unwritten));
        }
        if let Some((place, entry)) = self.place.zip(unwritten.pop()) {
            self.writer.queue();
            place.send(entry);
        }
        async {
            written.await.unwrap_or_else(|_| Err(io::Error::other("its writer has stopped").into()))
        }
    }
}
