//! One request to a sidecar: its slot, its response, and its cancel.

use std::sync::Arc;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::{runtime::Handle, sync::OwnedSemaphorePermit, time::timeout};
use tokio_util::task::task_tracker::TaskTrackerToken;
use turnhouse_protocol::extension::{CANCEL_REQUEST, CancelRequest, ErrorData};
use turnhouse_rpc::{CallError, Listener, Pending};

use crate::{Fault, HostError, sidecar::Process};

/// Room for one request among those that the sidecar takes at once.
pub(crate) struct Slot {
    process: Arc<Process>,
    _room: OwnedSemaphorePermit,
    _keeps_process_alive: TaskTrackerToken,
}

impl Slot {
    /// None if the process was retired first.
    pub(crate) async fn wait(process: &Arc<Process>) -> Option<Self> {
        let token = process.requests.token();
        let room = process.slots.clone().acquire_owned().await.ok()?;
        Some(Self { process: process.clone(), _room: room, _keeps_process_alive: token })
    }

    pub(crate) fn sidecar_id(&self) -> &str {
        &self.process.id
    }

    /// Sends the request once and waits for its result. Dropping the future cancels it.
    pub(crate) async fn call(
        self,
        method: &str,
        params: &impl Serialize,
        listener: Option<Listener>,
    ) -> Result<Box<RawValue>, HostError> {
        let process = self.process.clone();
        let result = match process.peer.request(method, params, listener).await {
            Ok(pending) => InFlight(Some((pending, self))).response().await,
            Err(error) => Err(error),
        };
        let (fault, detail) = match result {
            Ok(result) => return Ok(result),
            Err(CallError::Closed(_)) => return Err(process.death(Fault::Died).await),
            Err(CallError::TooLarge(limit)) => (Fault::RequestTooLarge(limit), None),
            Err(CallError::Shape(error)) => return Err(wrong_shape(&process.id, &error)),
            Err(CallError::Remote(error)) => {
                let data: ErrorData = serde_json::from_value(error.data).unwrap_or_default();
                (Fault::Reported(data.kind), Some(error.message))
            }
        };
        Err(HostError::sidecar(&process.id, fault, detail))
    }
}

pub(crate) fn parse<T: DeserializeOwned>(id: &str, result: &RawValue) -> Result<T, HostError> {
    serde_json::from_str(result.get()).map_err(|error| wrong_shape(id, &error))
}

fn wrong_shape(id: &str, error: &serde_json::Error) -> HostError {
    HostError::sidecar(id, Fault::BadReply("has the wrong shape"), Some(error.to_string()))
}

struct InFlight(Option<(Pending, Slot)>);

impl InFlight {
    async fn response(mut self) -> Result<Box<RawValue>, CallError> {
        let Some((pending, _)) = &mut self.0 else { return std::future::pending().await };
        let response = pending.response().await;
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

/// Holds the slot until the sidecar has really stopped, and replaces one that does not.
async fn cancel(mut pending: Pending, slot: Slot) {
    let process = &slot.process;
    let answered = timeout(process.grace, async {
        let _ = process.peer.notify(CANCEL_REQUEST, &CancelRequest::new(pending.id())).await;
        let _ = pending.response().await;
    });
    if answered.await.is_err() {
        tracing::warn!(sidecar = process.id, "did not answer a canceled request, and is replaced");
        process.retire();
    }
}
