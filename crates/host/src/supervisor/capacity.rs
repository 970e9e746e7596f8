//! How many requests a process takes at once.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use super::shares::{SharePermit, Shares};

/// A process's slots. It has none until its handshake, and gives out none once it is retired.
pub(crate) struct Capacity {
    slots: Arc<Semaphore>,
    size: AtomicUsize,
    shares: Shares,
    /// The requests that have a slot or are waiting for one.
    requests: TaskTracker,
}

/// One slot, in use until this is dropped. A retired process is not stopped while one is held.
pub(crate) struct SlotPermit {
    _slot: OwnedSemaphorePermit,
    _share: Option<SharePermit>,
    _request: TaskTrackerToken,
}

impl Capacity {
    pub(super) fn new() -> Self {
        Self {
            slots: Arc::new(Semaphore::new(0)),
            size: 0.into(),
            shares: Shares::default(),
            requests: TaskTracker::new(),
        }
    }

    pub(crate) fn open(&self, size: usize) {
        self.size.store(size, Ordering::Relaxed);
        self.slots.add_permits(size);
    }

    pub(crate) fn size(&self) -> usize {
        self.size.load(Ordering::Relaxed)
    }

    /// Waits for a slot, or returns `None` if this is closed first. A provider call gives its
    /// endpoint's `address`, so that endpoints share the slots fairly.
    pub(crate) async fn acquire(&self, address: Option<&str>) -> Option<SlotPermit> {
        let request = self.requests.token();
        let slots = self.slots.clone();
        let (slot, share) = match address {
            Some(address) => {
                let (slot, share) = self.shares.acquire(address, slots).await.ok()?;
                (slot, Some(share))
            }
            None => (slots.acquire_owned().await.ok()?, None),
        };
        Some(SlotPermit { _slot: slot, _share: share, _request: request })
    }

    /// Turns away the requests that are waiting, and all later ones.
    pub(super) fn close(&self) {
        self.slots.close();
        self.shares.close();
        self.requests.close();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.slots.is_closed()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.requests.is_empty()
    }

    /// Resolves once this is closed and the last lease is dropped.
    pub(super) async fn drained(&self) {
        self.requests.wait().await;
    }
}
