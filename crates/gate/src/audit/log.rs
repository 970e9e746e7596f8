//! The async side of the log: a bounded queue to the thread that commits.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use tokio::sync::{mpsc, oneshot};
use turnhouse_home::{Bell, Durability};

use super::{
    record::Record,
    writer::{QueuedRecord, WriteResult},
};

/// Large, because each provider call in flight holds a place in the queue for its outcome.
const QUEUE_RECORDS: usize = 65_536;

/// Queues records for the log's [`Writer`](super::Writer). A record waits there for the next
/// commit, whoever asks for that.
#[derive(Clone)]
pub struct Log {
    queue: mpsc::Sender<QueuedRecord>,
    bell: Bell,
    /// Set once the daemon has begun to stop.
    closing: Arc<AtomicBool>,
}

/// A place in the queue, so that a record can be sent without waiting, as from `Drop`.
pub(crate) struct ReservedRecord {
    /// None if the writer has stopped.
    place: Option<mpsc::OwnedPermit<QueuedRecord>>,
    durability: Durability,
}

impl Log {
    pub(super) fn new(bell: Bell) -> (Self, mpsc::Receiver<QueuedRecord>) {
        let (queue, queued) = mpsc::channel(QUEUE_RECORDS);
        (Self { queue, bell, closing: Arc::default() }, queued)
    }

    /// Waits for room in the queue for one record.
    pub(crate) async fn reserve(&self, durability: Durability) -> ReservedRecord {
        if self.queue.capacity() == 0 {
            self.commit();
        }
        ReservedRecord { place: self.queue.clone().reserve_owned().await.ok(), durability }
    }

    /// Asks for a commit of all that is queued.
    pub(crate) fn commit(&self) {
        self.bell.ring();
    }

    pub(crate) async fn flush(&self, durability: Durability) -> WriteResult {
        let flushed = self.reserve(durability).await.send(None);
        self.commit();
        flushed.await
    }

    pub(crate) fn begin_closing(&self) {
        self.closing.store(true, Ordering::SeqCst);
    }

    pub(crate) fn is_closing(&self) -> bool {
        self.closing.load(Ordering::SeqCst)
    }
}

impl ReservedRecord {
    /// Queues the record at once. The future only reports how its commit went.
    pub(crate) fn queue(self, record: Record) -> impl Future<Output = WriteResult> {
        self.send(Some(record))
    }

    fn send(self, record: Option<Record>) -> impl Future<Output = WriteResult> {
        let (done, written) = oneshot::channel();
        if let Some(place) = self.place {
            place.send(QueuedRecord { record, durability: self.durability, done });
        }
        async {
            written.await.unwrap_or_else(|_| Err(io::Error::other("its writer has stopped").into()))
        }
    }
}
