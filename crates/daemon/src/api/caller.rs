use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use turnhouse_sessions::SessionError;

use super::error::ApiError;

/// What a method knows of the connection that called it.
///
/// A connection reads no further request until the method returns, so requests take effect in
/// order. A method that waits for something slow does so in [`Caller::wait`].
#[derive(Clone)]
pub(super) struct Caller {
    pub(super) pid: Option<u32>,
    /// No more requests will come, and those that came are answered.
    pub(super) finished: CancellationToken,
    /// Nobody is there to read a reply.
    pub(super) gone: CancellationToken,
    /// What this request holds: first the connection's permit to read, and after a wait its
    /// `reply_permit`.
    pub(super) permit: Arc<Mutex<Option<OwnedSemaphorePermit>>>,
    /// Requests that waited go on one at a time, each holding this until its reply is queued.
    /// Otherwise a client that reads nothing could have any number of large replies made for it.
    pub(super) reply_permit: Arc<Semaphore>,
}

impl Caller {
    pub(super) fn release(&self) {
        self.permit.lock().take();
    }

    /// Waits for something slow while the connection's later requests go ahead.
    pub(super) async fn wait<T>(&self, slow: impl Future<Output = T>) -> Result<T, ApiError> {
        self.release();
        let done = self.gone.run_until_cancelled(slow).await.ok_or(SessionError::Stopping)?;
        let held = self.reply_permit.clone().acquire_owned().await.ok();
        *self.permit.lock() = held;
        Ok(done)
    }
}
