use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::ApiError;

/// What a method knows of the connection that called it.
#[derive(Clone)]
pub(super) struct Caller {
    pub(super) pid: Option<u32>,
    /// No more requests will come, and those that came are answered.
    pub(super) finished: CancellationToken,
    /// Nobody is there to read a reply.
    pub(super) gone: CancellationToken,
    /// While this is held the connection reads no further, so requests take effect in order.
    pub(super) floor: Arc<Mutex<Option<OwnedSemaphorePermit>>>,
    /// Requests that waited come back one at a time, each holding this until its reply is queued.
    /// Otherwise a client that reads nothing could have any number of large replies made for it.
    pub(super) way_back: Arc<Semaphore>,
}

impl Caller {
    pub(super) fn yield_floor(&self) {
        self.floor.lock().take();
    }

    /// Waits for something slow while the connection's later requests go ahead.
    pub(super) async fn wait<T>(&self, slow: impl Future<Output = T>) -> Result<T, ApiError> {
        self.yield_floor();
        let done = self.gone.run_until_cancelled(slow).await.ok_or(ApiError::Stopping)?;
        let held = self.way_back.clone().acquire_owned().await.ok();
        *self.floor.lock() = held;
        Ok(done)
    }
}
