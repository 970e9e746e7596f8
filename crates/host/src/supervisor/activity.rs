//! Counts a process's requests.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;
use tokio::time::Instant;

/// Tells when a process was last used, whether it has ever worked, and whether a request had it
/// to itself.
pub(crate) struct Activity {
    sent: AtomicU64,
    answered: AtomicU64,
    last_used: Mutex<Instant>,
}

/// A request's place in the order of sending.
pub(crate) struct Sent {
    number: u64,
    began_alone: bool,
}

impl Activity {
    pub(super) fn new() -> Self {
        Self { sent: 0.into(), answered: 0.into(), last_used: Instant::now().into() }
    }

    pub(crate) fn count_sent(&self) -> Sent {
        let number = self.sent.fetch_add(1, SeqCst) + 1;
        Sent { number, began_alone: self.answered.load(SeqCst) + 1 == number }
    }

    pub(crate) fn count_answered(&self) {
        self.answered.fetch_add(1, SeqCst);
    }

    /// Whether no other request has been in flight at any time since this one was sent.
    pub(crate) fn has_run_alone(&self, request: &Sent) -> bool {
        request.began_alone && self.sent.load(SeqCst) == request.number
    }

    pub(super) fn has_answered(&self) -> bool {
        self.answered.load(SeqCst) > 0
    }

    /// Restarts the wait for an idle stop.
    pub(crate) fn touch(&self) {
        *self.last_used.lock() = Instant::now();
    }

    pub(super) fn last_used(&self) -> Instant {
        *self.last_used.lock()
    }
}
