use std::{pin::pin, sync::Arc};

use arc_swap::ArcSwapOption;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use turnhouse_engine::{Requester, TraceParent};
use turnhouse_protocol::api::Environment;
use turnhouse_sessions::{Role, SessionError};

use super::{error::ApiError, outlet::Outlet};

/// What a method knows of the connection that called it.
///
/// A connection reads no further request until the method returns, so requests take effect in
/// order. There are two exceptions. A method that waits for something slow does so in
/// [`wait`](Self::wait), and one that only waits for the disk, in [`overlap`](Self::overlap).
#[derive(Clone)]
pub(super) struct Caller {
    pub(super) pid: Option<u32>,
    pub(super) outlet: Outlet,
    /// The highest that the connection has subscribed with.
    pub(super) role: Arc<Mutex<Option<Role>>>,
    /// The variables that it has sent with `daemon.reload`. They go to extensions for its own requests only.
    pub(super) env: Arc<ArcSwapOption<Environment>>,
    /// No more requests will come, and those that came are answered.
    pub(super) finished: CancellationToken,
    /// Nobody is there to read a reply.
    pub(super) gone: CancellationToken,
    /// What this request holds: first the connection's permit to read, and then one of those below.
    pub(super) permit: Arc<Mutex<Option<OwnedSemaphorePermit>>>,
    /// Bounds the requests that overlap. None in a batch, whose later requests must not be overtaken.
    pub(super) overlap_permits: Option<Arc<Semaphore>>,
    /// Requests that waited go on one at a time, each holding this until its reply is queued.
    /// Otherwise a client that reads nothing could have any number of large replies made for it.
    pub(super) reply_permit: Arc<Semaphore>,
    /// Every earlier request has been answered, or is in `wait`.
    pub(super) earlier_released: CancellationToken,
    /// The same, of this request too.
    pub(super) released: CancellationToken,
}

impl Caller {
    /// As the audit log has it.
    pub(crate) fn name(&self) -> String {
        self.pid.map_or("client".into(), |pid| format!("client:{pid}"))
    }

    pub(super) fn take_role(&self, role: Role) {
        let mut highest = self.role.lock();
        *highest = highest.max(Some(role));
    }

    /// `env` is the one that came with the request, whose `TRACEPARENT` stands in for `traceparent`.
    pub(super) fn requester(
        &self,
        traceparent: Option<&str>,
        env: Option<&Environment>,
    ) -> Requester {
        let traceparent = traceparent.or_else(|| env?.get("TRACEPARENT"));
        Requester {
            client: Some(self.name()),
            trace: TraceParent::of_traceparent(traceparent),
            ..Requester::default()
        }
    }

    /// Resolves once no earlier request is waiting for the disk.
    pub(super) async fn in_order(&self) {
        self.earlier_released.cancelled().await;
    }

    /// Lets the next request go ahead. Call it once this one is [`in_order`](Self::in_order).
    pub(super) fn release(&self) {
        self.released.cancel();
        self.permit.lock().take();
    }

    /// Waits for something slow while the connection's later requests go ahead.
    pub(super) async fn wait<T>(&self, slow: impl Future<Output = T>) -> Result<T, ApiError> {
        self.in_order().await;
        self.release();
        let done = self.gone.run_until_cancelled(slow).await.ok_or(SessionError::Stopping)?;
        let held = self.reply_permit.clone().acquire_owned().await.ok();
        *self.permit.lock() = held;
        Ok(done)
    }

    /// Waits for a commit while the connection is read further, so that the next requests can share its
    /// sync. Only those in the router's `OVERLAPPING` begin meanwhile, and replies stay in order.
    pub(super) async fn overlap<T>(&self, commit: impl Future<Output = T>) -> T {
        let Some(permits) = self.overlap_permits.clone() else { return commit.await };
        let held = permits.acquire_owned().await.ok();
        begin_then(commit, || *self.permit.lock() = held).await
    }
}

/// Lets `work` take its place in whatever it queues for, then calls `next`, and then waits for `work`.
pub(super) async fn begin_then<T>(work: impl Future<Output = T>, next: impl FnOnce()) -> T {
    let mut work = pin!(work);
    let done = tokio::task::coop::unconstrained(&mut work).now_or_never();
    next();
    match done {
        Some(done) => done,
        None => work.await,
    }
}
