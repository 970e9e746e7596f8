//! The leases that a worker holds, as far as it knows.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use crate::queue::{LeaseId, Orders};

/// When a lease ends.
#[derive(Clone, Copy)]
pub(super) struct Expiry {
    at: Instant,
    /// In milliseconds since 1970, for the daemon.
    pub(super) at_ms: u64,
}

/// What the queue last said of one job.
#[derive(Clone)]
pub(super) struct LeaseState {
    pub(super) expiry: Expiry,
    pub(super) is_canceled: bool,
    pub(super) answers: BTreeMap<String, String>,
}

#[derive(Default)]
pub(super) struct Holdings(Mutex<HashMap<LeaseId, watch::Sender<LeaseState>>>);

/// One attempt's view of its lease. Once all clones are dropped, the lease is no longer renewed.
#[derive(Clone)]
pub(super) struct Holding(pub(super) watch::Receiver<LeaseState>);

impl Expiry {
    pub(super) fn from_now(length: Duration) -> Self {
        let now_ms = Timestamp::now().as_millisecond().unsigned_abs();
        Self { at: Instant::now() + length, at_ms: now_ms + length.as_millis() as u64 }
    }
}

impl Holdings {
    pub(super) fn hold(&self, lease: &LeaseId, expiry: Expiry) -> Holding {
        let (sender, receiver) =
            watch::channel(LeaseState { expiry, is_canceled: false, answers: BTreeMap::new() });
        self.0.lock().insert(lease.clone(), sender);
        Holding(receiver)
    }

    pub(super) fn leases(&self) -> Vec<LeaseId> {
        let mut held = self.0.lock();
        held.retain(|_, attempt| !attempt.is_closed());
        held.keys().cloned().collect()
    }

    pub(super) fn count(&self) -> usize {
        self.leases().len()
    }

    /// Those of `asked` that the queue gave no orders for are lost.
    pub(super) fn renew(&self, asked: &[LeaseId], orders: Vec<Orders>, expiry: Expiry) {
        let mut held = self.0.lock();
        let mut lost =
            HashMap::<_, _>::from_iter(asked.iter().filter_map(|lease| held.remove_entry(lease)));
        for Orders { lease, is_canceled, answers } in orders {
            if let Some(attempt) = lost.remove(&lease) {
                attempt.send_replace(LeaseState { expiry, is_canceled, answers });
                held.insert(lease, attempt);
            }
        }
    }
}

impl Holding {
    /// Resolves when the queue has said that the lease is gone, or it has expired with no word.
    pub(super) async fn lost(mut self) {
        loop {
            let at = self.0.borrow_and_update().expiry.at;
            tokio::select! {
                biased;
                renewed = self.0.changed() => if renewed.is_err() { return },
                () = sleep_until(at) => return,
            }
        }
    }

    pub(super) async fn canceled(mut self) {
        if self.0.wait_for(|state| state.is_canceled).await.is_err() {
            std::future::pending().await
        }
    }
}
