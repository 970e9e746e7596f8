//! Sharing one sidecar among the endpoints that it serves, so that a slow one holds up no other.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use tokio::sync::{AcquireError, Mutex, OwnedSemaphorePermit, Semaphore};

/// The most slots that one endpoint may hold. A bundled sidecar has twice as many.
const MAX_CALLS_PER_ENDPOINT: usize = 2048;

/// The endpoints that have a call in the sidecar, or one that waits, by their addresses.
#[derive(Default)]
pub(super) struct Shares(parking_lot::Mutex<HashMap<String, Weak<Share>>>);

struct Share {
    room: Arc<Semaphore>,
    /// Lets only one of the endpoint's calls wait for a slot at a time, so that endpoints take
    /// turns.
    queued: Mutex<()>,
}

/// A call's place in its endpoint's share.
pub(super) struct SharePermit {
    _room: OwnedSemaphorePermit,
    _share: Arc<Share>,
}

impl Shares {
    /// Waits for room in the endpoint's share, and then for one of the sidecar's `slots`.
    pub(super) async fn acquire(
        &self,
        address: &str,
        slots: Arc<Semaphore>,
    ) -> Result<(OwnedSemaphorePermit, SharePermit), AcquireError> {
        let share = self.of(address);
        let room = share.room.clone().acquire_owned().await?;
        let slot = {
            let _queued = share.queued.lock().await;
            slots.acquire_owned().await?
        };
        Ok((slot, SharePermit { _room: room, _share: share }))
    }

    /// Turns away the calls that wait, when the process is retired.
    pub(super) fn close(&self) {
        self.0.lock().values().filter_map(Weak::upgrade).for_each(|share| share.room.close());
    }

    /// The endpoint's share, which lasts for as long as it has a call.
    fn of(&self, address: &str) -> Arc<Share> {
        let mut shares = self.0.lock();
        if let Some(share) = shares.get(address).and_then(Weak::upgrade) {
            return share;
        }
        let room = Semaphore::new(MAX_CALLS_PER_ENDPOINT).into();
        let share = Arc::new(Share { room, queued: Mutex::default() });
        shares.retain(|_, share| share.strong_count() > 0);
        shares.insert(address.to_owned(), Arc::downgrade(&share));
        share
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn an_endpoint_that_is_full_leaves_room_for_another() {
        let shares = Shares::default();
        let slots = Arc::new(Semaphore::new(4096));
        let call = |address| shares.acquire(address, slots.clone()).now_or_never();
        let mut slow = Vec::from_iter(std::iter::from_fn(|| call("slow")));
        assert_eq!(slow.len(), MAX_CALLS_PER_ENDPOINT);
        assert!(call("fast").is_some());
        slow.pop();
        assert!(call("slow").is_some());
    }

    #[test]
    fn endpoints_take_turns_at_a_sidecar_that_is_full() {
        let shares = Shares::default();
        let slots = Arc::new(Semaphore::new(0));
        let call = |address| (address, shares.acquire(address, slots.clone()).boxed());
        let mut waiting = Vec::from(["slow", "slow", "slow", "fast"].map(call));
        assert!(waiting.iter_mut().all(|(_, call)| call.now_or_never().is_none()));
        slots.add_permits(2);
        let served: Vec<_> = (waiting.iter_mut())
            .filter_map(|(address, call)| Some((*address, call.now_or_never()?)))
            .collect();
        assert_eq!(Vec::from_iter(served.iter().map(|(address, _)| *address)), ["slow", "fast"]);
    }
}
