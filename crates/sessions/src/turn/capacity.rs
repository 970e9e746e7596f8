//! The bound on the turns that run at once, in all sessions together.

use tokio::sync::{Semaphore, SemaphorePermit};

/// A turn takes several times its prompt's size in memory.
const PROMPT_BYTES: usize = 128 * 1024 * 1024;

/// Only clients' turns count. A child agent's must not wait for its parent's place.
pub(super) struct Capacity {
    turns: Semaphore,
    prompt_bytes: Semaphore,
}

/// Given back when it is dropped.
pub(super) struct Place<'a> {
    _permits: [Option<SemaphorePermit<'a>>; 2],
}

impl Capacity {
    pub(super) fn new(max_turns: usize) -> Self {
        Self { turns: Semaphore::new(max_turns), prompt_bytes: Semaphore::new(PROMPT_BYTES) }
    }

    pub(super) fn has_room(&self, prompt_bytes: usize) -> bool {
        self.turns.available_permits() > 0 && self.prompt_bytes.available_permits() >= prompt_bytes
    }

    pub(super) async fn take(&self, prompt_bytes: usize) -> Place<'_> {
        // A small prompt does not queue behind large ones.
        let bytes = if prompt_bytes < 64 * 1024 { 0 } else { prompt_bytes.min(PROMPT_BYTES) };
        let room = self.prompt_bytes.acquire_many(bytes as u32).await.ok();
        Place { _permits: [room, self.turns.acquire().await.ok()] }
    }
}
