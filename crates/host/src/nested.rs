//! A running tool's `tools.*` requests, on their way to the turn that called it.

use std::{collections::HashMap, fmt::Display, sync::Arc};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use turnhouse_gate::trust::Grant;
use turnhouse_protocol::{
    Method,
    extension::{
        CancelTool, DisposeTool, ListTools, PollTool, ReadResult, ReleaseResult, StartTool,
        WaitTool,
    },
};
use turnhouse_rpc::{RemoteError, RequestId};

use crate::{
    manifest::permission::INVOKE_TOOLS,
    process::Process,
    reply::json_nests_too_deep,
    services::{invalid, parse},
};

const MAX_UNANSWERED: usize = 256;

pub enum NestedRequest {
    List(ListTools),
    Start(StartTool),
    Wait(WaitTool),
    Poll(PollTool),
    Cancel(CancelTool),
    Dispose(DisposeTool),
    Read(ReadResult),
    Release(ReleaseResult),
}

/// They end when the tool's own call does.
pub type NestedRequests = mpsc::Receiver<(NestedRequest, Responder)>;

pub struct Responder {
    process: Arc<Process>,
    id: RequestId,
    _counted: OwnedSemaphorePermit,
}

/// The calls in a process that may make such requests, by their JSON-RPC ids.
#[derive(Default)]
pub(crate) struct Parents(Mutex<HashMap<u64, Parent>>);

struct Parent {
    requests: mpsc::Sender<(NestedRequest, Responder)>,
    unanswered: Arc<Semaphore>,
    max_message_bytes: usize,
}

/// Keeps a call among its process's parents.
pub(crate) struct Registration(Arc<Process>, u64);

/// Whether an extension with this grant may call other tools.
pub(crate) fn may_invoke(grant: &Grant) -> bool {
    grant.access.permissions.contains(INVOKE_TOOLS)
}

impl Process {
    fn may_invoke(&self) -> bool {
        self.grant.as_ref().is_some_and(may_invoke)
    }

    pub(crate) fn register_parent(
        self: &Arc<Self>,
        request_id: u64,
        max_message_bytes: usize,
    ) -> (Registration, NestedRequests) {
        let (requests, received) = mpsc::channel(MAX_UNANSWERED);
        let unanswered = Arc::new(Semaphore::new(MAX_UNANSWERED));
        self.parents
            .0
            .lock()
            .insert(request_id, Parent { requests, unanswered, max_message_bytes });
        (Registration(self.clone(), request_id), received)
    }

    /// Never waits, so that one call's requests hold up no other's.
    pub(crate) fn pass_to_parent(
        self: &Arc<Self>,
        id: &RequestId,
        method: &str,
        params: &RawValue,
    ) -> Result<(), RemoteError> {
        #[derive(Deserialize)]
        struct Addressed {
            request_id: u64,
        }
        if !self.may_invoke() {
            return Err(invalid(format!("permission denied: {INVOKE_TOOLS} required")));
        }
        let Addressed { request_id } = parse(params)?;
        let parents = self.parents.0.lock();
        let parent = parents
            .get(&request_id)
            .ok_or_else(|| invalid("request_id is not that of a tool.call that is running"))?;
        if params.get().len() > parent.max_message_bytes {
            let limit = parent.max_message_bytes;
            return Err(invalid(format!("the request is larger than the limit of {limit} bytes")));
        }
        if json_nests_too_deep(params) {
            return Err(invalid("the request is nested too deeply"));
        }
        let request = NestedRequest::parse(method, params)?;
        let flood = || invalid(format!("{MAX_UNANSWERED} requests of this call are unanswered"));
        let _counted = parent.unanswered.clone().try_acquire_owned().map_err(|_| flood())?;
        let responder = Responder { process: self.clone(), id: id.clone(), _counted };
        parent.requests.try_send((request, responder)).map_err(|_| flood())
    }
}

impl NestedRequest {
    fn parse(method: &str, params: &RawValue) -> Result<Self, RemoteError> {
        match method {
            ListTools::NAME => parse(params).map(Self::List),
            StartTool::NAME => parse(params).map(Self::Start),
            WaitTool::NAME => parse(params).map(Self::Wait),
            PollTool::NAME => parse(params).map(Self::Poll),
            CancelTool::NAME => parse(params).map(Self::Cancel),
            DisposeTool::NAME => parse(params).map(Self::Dispose),
            ReadResult::NAME => parse(params).map(Self::Read),
            ReleaseResult::NAME => parse(params).map(Self::Release),
            _ => Err(RemoteError::method_not_found()),
        }
    }
}

impl Responder {
    /// Never waits for the sidecar to read it.
    pub fn answer(self, outcome: Result<impl Serialize, impl Display>) {
        let outcome: Result<Value, _> = outcome
            .map_err(invalid)
            .and_then(|result| serde_json::to_value(result).map_err(invalid));
        tokio::spawn(async move {
            let Self { process, id, _counted } = self;
            process.respond(&id, outcome).await;
        });
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.0.parents.0.lock().remove(&self.1);
    }
}
