use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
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
}

impl Caller {
    pub(super) fn yield_floor(&self) {
        self.floor.lock().take();
    }

    /// Waits for something slow while the connection's later requests go ahead.
    pub(super) async fn wait<T>(&self, slow: impl Future<Output = T>) -> Result<T, ApiError> {
        self.yield_floor();
        self.gone.run_until_cancelled(slow).await.ok_or(ApiError::Stopping)
    }
}
