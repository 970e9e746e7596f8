//! One request to a sidecar: its slot, its response, and its cancel.

use std::{sync::Arc, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::{runtime::Handle, time::timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use turnhouse_gate::{Action, RequestPermit};
use turnhouse_protocol::extension::{CANCEL_REQUEST, CancelRequest, ErrorData};
use turnhouse_rpc::{CallError, Listener, Pending};

use crate::{
    error::{Fault, HostError},
    extension::registration::Registration,
    supervisor::{
        capacity::SlotPermit,
        process::{Process, Retirement, Sidecar},
        registry::Registry,
        scope::{HeldSlot, Scope},
    },
    synaps::Protocol,
};

/// How long a nested call waits for a slot. There has to be a limit, because two calls can each
/// hold the slot that the other's nested call needs.
const MAX_NESTED_WAIT: Duration = Duration::from_secs(30);

/// The right to send a process one request, out of the number that it takes at once.
///
/// The slot stays taken until the sidecar has stopped working on the request, even if the caller
/// has gone.
pub(crate) struct Slot {
    pub(crate) process: Arc<Process>,
    /// The JSON-RPC id that its request will have.
    pub(crate) request_id: u64,
    /// Dropped when the sidecar has stopped working on the request.
    working: Arc<DropGuard>,
    _permit: SlotPermit,
}

impl Slot {
    /// Waits for a slot in `process`, or returns `None` if it is retired or dies first. `address`
    /// is that of a provider call's endpoint.
    pub(crate) async fn acquire(
        process: &Arc<Process>,
        address: Option<&str>,
        held: &[HeldSlot],
    ) -> Result<Option<Self>, HostError> {
        let permit = process.capacity.acquire(address);
        let permit = if held.is_empty() {
            permit.await
        } else {
            let deadlock = || process.extension().fault(Fault::HeldByAncestor, None);
            let held_here = held.iter().filter(|slot| slot.is_in(process)).count();
            if held_here >= process.capacity.size() {
                return Err(deadlock());
            }
            timeout(MAX_NESTED_WAIT, permit).await.map_err(|_| deadlock())?
        };
        Ok(permit.filter(|_| process.is_usable()).map(|permit| Self {
            process: process.clone(),
            request_id: process.connection.peer.new_id(),
            working: CancellationToken::new().drop_guard().into(),
            _permit: permit,
        }))
    }

    /// Waits for a slot in `sidecar`, or in its successor if it is replaced meanwhile. Also returns
    /// the registration of the process that the slot is in.
    pub(crate) async fn acquire_or_follow(
        registry: &Registry,
        mut sidecar: Sidecar,
        scope: Scope<'_>,
    ) -> Result<(Self, Arc<Registration>), HostError> {
        loop {
            if let Some(slot) = Self::acquire(&sidecar.process, None, scope.held).await? {
                return Ok((slot, sidecar.registration));
            }
            sidecar = registry.sidecar(&sidecar.process.extension().id, None, scope).await?;
        }
    }

    /// Resolves when the request is answered, or its process has ended, even after a cancel.
    pub(crate) fn stopped(&self) -> impl Future<Output = ()> + use<> {
        self.working.token().clone().cancelled_owned()
    }

    /// Sends a request that does `action`, and parses its result. `permit` must name that action
    /// and this slot's sidecar.
    pub(crate) async fn request<T: DeserializeOwned>(
        self,
        permit: RequestPermit,
        action: Action,
        method: &str,
        params: &impl Serialize,
        listener: Option<Listener>,
    ) -> Result<T, HostError> {
        permit.redeem(&self.process.extension().id, action)?;
        let connection = self.process.connection.clone();
        connection.parse(&self.send(method, params, listener).await?)
    }

    /// Sends the request once and waits for its result. Dropping the future cancels it. Checking a
    /// permit is up to the caller.
    pub(super) async fn send(
        self,
        method: &str,
        params: &impl Serialize,
        listener: Option<Listener>,
    ) -> Result<Box<RawValue>, HostError> {
        let process = self.process.clone();
        let Process { connection, activity, .. } = &*process;
        let extension = process.extension();
        let stderr_before = process.stderr.lock().written();
        let sent = activity.count_sent();
        // Boxed, since it is larger than the long wait for the response.
        let request = Box::pin(connection.peer.request(self.request_id, method, params, listener));
        let result = match request.await {
            Ok(pending) => InFlight(Some((pending, self))).response().await,
            Err(error) => Err(error),
        };
        match result {
            Ok(result) => Ok(result),
            Err(CallError::Closed(_)) => {
                // The detail is stored with this call's session, so it must not quote another's.
                let stderr_from = || activity.has_run_alone(&sent).then_some(stderr_before);
                Err(process.exit_error(Fault::Died, stderr_from).await)
            }
            Err(CallError::TooLarge(limit)) => {
                // It was never sent, so it is no longer in flight.
                activity.count_answered();
                Err(extension.fault(Fault::RequestTooLarge(limit), None))
            }
            Err(CallError::Shape(error)) => Err(connection.wrong_shape(&error)),
            Err(CallError::Remote(error)) => {
                extension.log.note(format_args!("{method} failed: {}", error.message));
                let data: ErrorData = serde_json::from_value(error.data).unwrap_or_default();
                let detail = extension.log.with_connection_failure(error.message);
                Err(extension.fault(Fault::Reported(data.into()), Some(detail)))
            }
        }
    }

    async fn response(&self, pending: &mut Pending) -> Result<Box<RawValue>, CallError> {
        let response = pending.response().await;
        if !matches!(response, Err(CallError::Closed(_))) {
            self.process.activity.count_answered();
        }
        response
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.process.activity.touch();
    }
}

/// A request that has been sent. If this is dropped before the response, it cancels the request.
struct InFlight(Option<(Pending, Slot)>);

impl InFlight {
    async fn response(mut self) -> Result<Box<RawValue>, CallError> {
        let Some((pending, slot)) = &mut self.0 else { return std::future::pending().await };
        let response = slot.response(pending).await;
        self.0 = None;
        response
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        if let (Some((pending, slot)), Ok(runtime)) = (self.0.take(), Handle::try_current()) {
            pending.mute();
            runtime.spawn(cancel(pending, slot));
        }
    }
}

/// Cancels a request. It holds the slot until the sidecar has really stopped, and has the process
/// replaced if it does not.
///
/// Version 1 has no cancel, and its events name no request. Holding the slot is all that keeps them
/// from being taken for the next request's.
async fn cancel(mut pending: Pending, slot: Slot) {
    let process = slot.process.clone();
    let grace = process.extension().context.settings.load().timing.grace;
    let answered = timeout(grace, async {
        if process.protocol() == Protocol::V2 {
            let params = CancelRequest::new(pending.id());
            let _ = process.connection.peer.notify(CANCEL_REQUEST, &params).await;
        }
        let _ = slot.response(&mut pending).await;
    });
    if answered.await.is_ok() {
        return;
    }
    process.connection.note("did not end a canceled request, and is replaced");
    process.retire(Retirement::Hung);
    // The process is stopped only once no slot is held, but it works on the request until then.
    let _working = slot.working.clone();
    drop(slot);
    if let Err(CallError::Closed(_)) = pending.response().await {
        process.ended().await;
    }
}
