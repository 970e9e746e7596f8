//! Backpressure by size, for queues whose messages differ widely in length.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Bounds a queue by the bytes in it. A message larger than the whole budget goes through alone.
#[derive(Clone)]
pub struct ByteBudget {
    free: Arc<Semaphore>,
    total: u32,
}

impl ByteBudget {
    pub fn new(total: u32) -> Self {
        Self { free: Arc::new(Semaphore::new(total as usize)), total }
    }

    /// Waits for room, which is given back when the returned value is dropped.
    pub async fn take(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        let share = u32::try_from(bytes).unwrap_or(u32::MAX).min(self.total);
        self.free.clone().acquire_many_owned(share).await.ok()
    }
}
