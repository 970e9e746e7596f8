//! The async side of the log: a bounded queue to the thread that writes it.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use tokio::sync::{Notify, mpsc, oneshot, watch};
use turnhouse_home::Home;

use super::{Checkpoint, Record, Writer, writer::WriterThread};

/// Each call in flight holds a place for its outcome.
const QUEUE_RECORDS: usize = 65_536;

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
    checkpoints: watch::Receiver<Option<Checkpoint>>,
    unsynced: Arc<Notify>,
    closing: Arc<AtomicBool>,
}

/// A place in the queue, so that a record can be sent without waiting, as from `Drop`.
pub(crate) struct Promise {
    place: Option<mpsc::OwnedPermit<Entry>>,
    durability: Durability,
    closing: Arc<AtomicBool>,
}

impl Log {
    pub(crate) fn start(
        home: &Home,
        writer: Writer,
        checkpoint: Option<Checkpoint>,
    ) -> io::Result<Self> {
        let (queue, entries) = mpsc::channel(QUEUE_RECORDS);
        let (announce, checkpoints) = watch::channel(None);
        let unsynced = Arc::<Notify>::default();
        let thread =
            WriterThread::new(home.clone(), writer, checkpoint, announce, unsynced.clone());
        std::thread::Builder::new().name("audit".into()).spawn(move || thread.run(entries))?;
        Ok(Self { queue, checkpoints, unsynced, closing: Arc::default() })
    }

    pub(crate) async fn promise(&self, durability: Durability) -> Promise {
        let place = self.queue.clone().reserve_owned().await.ok();
        Promise { place, durability, closing: self.closing.clone() }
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
    /// Queues the record at once. The future only reports how the write went.
    pub(crate) fn keep(self, record: Record) -> impl Future<Output = Written> {
        self.send(Some(record))
    }

    pub(crate) fn log_is_closing(&self) -> bool {
        self.closing.load(Ordering::SeqCst)
    }

    fn send(self, record: Option<Record>) -> impl Future<Output = Written> {
        let (done, written) = oneshot::channel();
        if let Some(place) = self.place {
            place.send(Entry { record, durability: self.durability, done });
        }
        async {
            written.await.unwrap_or_else(|_| Err(io::Error::other("its writer has stopped").into()))
        }
    }
}
