//! One request to a sidecar: its slot, its response, and its cancel.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::{
    runtime::Handle,
    sync::{AcquireError, OwnedSemaphorePermit},
    time::{Instant, timeout},
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::task_tracker::TaskTrackerToken,
};
use turnhouse_gate::RequestPermit;
use turnhouse_protocol::extension::{CANCEL_REQUEST, CancelRequest, ErrorData};
use turnhouse_rpc::{CallError, Listener, Pending};

use crate::{
    Fault, HostError,
    manifest::Protocol,
    process::{Process, Retirement},
    shares::SharePermit,
};

/// Two calls can each hold the slot that the other's child needs.
const LONGEST_WAIT_OF_A_CHILD: Duration = Duration::from_secs(30);

/// The slot of a call that waits for its children.
#[derive(Clone)]
pub struct HeldSlot(pub(crate) Arc<Process>);

impl HeldSlot {
    /// Ends the process now, and every request in it.
    pub fn kill(&self) {
        self.0.peer.close();
    }
}

/// Room for one request among those that the sidecar takes at once.
pub(crate) struct Slot {
    pub(crate) process: Arc<Process>,
    /// The JSON-RPC id that its request will have.
    pub(crate) id: u64,
    /// Dropped when the sidecar has stopped working on the request.
    working: Arc<DropGuard>,
    _room: OwnedSemaphorePermit,
    _share: Option<SharePermit>,
    _keeps_process_alive: TaskTrackerToken,
}

impl Slot {
    /// None if the process was retired, or died, first. `address` is a provider call's endpoint's.
    pub(crate) async fn wait(
        process: &Arc<Process>,
        address: Option<&str>,
        held: &[HeldSlot],
    ) -> Result<Option<Self>, HostError> {
        let token = process.requests.token();
        let room = async {
            let slots = process.slots.clone();
            Ok::<_, AcquireError>(match address {
                Some(address) => {
                    let (room, share) = process.shares.acquire(address, slots).await?;
                    (room, Some(share))
                }
                None => (slots.acquire_owned().await?, None),
            })
        };
        let deadlock = || process.extension.fault(Fault::HeldByAncestor, None);
        let room = match held.iter().filter(|held| Arc::ptr_eq(&held.0, process)).count() {
            _ if held.is_empty() => room.await,
            all if all >= process.slot_count.load(Ordering::Relaxed) => return Err(deadlock()),
            _ => timeout(LONGEST_WAIT_OF_A_CHILD, room).await.map_err(|_| deadlock())?,
        };
        Ok(room.ok().filter(|_| process.is_usable()).map(|(room, share)| Self {
            process: process.clone(),
            id: process.peer.new_id(),
            working: CancellationToken::new().drop_guard().into(),
            _room: room,
            _share: share,
            _keeps_process_alive: token,
        }))
    }

    /// Resolves when the request is answered, or its process has ended, even after a cancel.
    pub(crate) fn stopped(&self) -> impl Future<Output = ()> + use<> {
        self.working.token().clone().cancelled_owned()
    }

    /// As `call`, for what needs a permit of the plain kind, with the result parsed.
    pub(crate) async fn ask<T: DeserializeOwned>(
        self,
        _: RequestPermit,
        method: &str,
        params: &impl Serialize,
        listener: Option<Listener>,
    ) -> Result<T, HostError> {
        let process = self.process.clone();
        process.parse(&self.call(method, params, listener).await?)
    }

    /// Sends the request once and waits for its result. Dropping the future cancels it.
    pub(crate) async fn call(
        self,
        method: &str,
        params: &impl Serialize,
        listener: Option<Listener>,
    ) -> Result<Box<RawValue>, HostError> {
        let process = self.process.clone();
        let activity = &process.activity;
        let stderr_before = process.stderr.lock().written();
        let number = activity.sent.fetch_add(1, Ordering::SeqCst) + 1;
        let began_alone = activity.answered.load(Ordering::SeqCst) + 1 == number;
        let result = match process.peer.request(self.id, method, params, listener).await {
            Ok(pending) => InFlight(Some((pending, self))).response().await,
            Err(error) => Err(error),
        };
        let (fault, detail) = match result {
            Ok(result) => return Ok(result),
            Err(CallError::Closed(_)) => {
                // The detail is stored with this call's session, so it must not quote another's.
                let was_alone = || began_alone && activity.sent.load(Ordering::SeqCst) == number;
                return Err(process
                    .death(Fault::Died, || was_alone().then_some(stderr_before))
                    .await);
            }
            Err(CallError::TooLarge(limit)) => {
                activity.answered.fetch_add(1, Ordering::SeqCst);
                (Fault::RequestTooLarge(limit), None)
            }
            Err(CallError::Shape(error)) => return Err(process.wrong_shape(&error)),
            Err(CallError::Remote(error)) => {
                process.extension.logbook.note(format_args!("{method} failed: {}", error.message));
                let data: ErrorData = serde_json::from_value(error.data).unwrap_or_default();
                (Fault::Reported(data), Some(error.message))
            }
        };
        Err(process.extension.fault(fault, detail))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        *self.process.activity.latest.lock() = Instant::now();
    }
}

impl Process {
    pub(crate) fn parse<T: DeserializeOwned>(&self, result: &RawValue) -> Result<T, HostError> {
        serde_json::from_str(result.get()).map_err(|error| self.wrong_shape(&error))
    }

    fn wrong_shape(&self, error: &serde_json::Error) -> HostError {
        self.extension.fault(Fault::BadReply("has the wrong shape"), Some(error.to_string()))
    }

    async fn response(&self, pending: &mut Pending) -> Result<Box<RawValue>, CallError> {
        let response = pending.response().await;
        if !matches!(response, Err(CallError::Closed(_))) {
            self.activity.answered.fetch_add(1, Ordering::SeqCst);
        }
        response
    }
}

struct InFlight(Option<(Pending, Slot)>);

impl InFlight {
    async fn response(mut self) -> Result<Box<RawValue>, CallError> {
        let Some((pending, slot)) = &mut self.0 else { return std::future::pending().await };
        let response = slot.process.response(pending).await;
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

/// Holds the slot until the sidecar has really stopped, and replaces one that does not. Version 1
/// has no cancel and its events name no request, so this is all that keeps them from the next one.
async fn cancel(mut pending: Pending, slot: Slot) {
    let process = &slot.process;
    let answered = timeout(process.extension.context.settings.load().timing.grace, async {
        if process.protocol == Protocol::V2 {
            let _ = process.peer.notify(CANCEL_REQUEST, &CancelRequest::new(pending.id())).await;
        }
        let _ = process.response(&mut pending).await;
    });
    if answered.await.is_err() {
        process.note("did not end a canceled request, and is replaced");
        process.retire(Retirement::Hung);
        // The process is stopped only once no slot is held.
        let (process, _working) = (process.clone(), slot.working.clone());
        drop(slot);
        if let Err(CallError::Closed(_)) = pending.response().await {
            process.ended().await;
        }
    }
}
