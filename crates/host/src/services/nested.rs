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
        AskUser, CancelTool, DisposeTool, ListTools, PollTool, ReadResult, ReleaseResult,
        StartTool, WaitTool,
    },
};
use turnhouse_rpc::{RemoteError, RequestId};

use super::params::{invalid, parse};
use crate::{
    depth::json_nests_too_deep, discovery::permission::INVOKE_TOOLS,
    extension::connection::Connection,
};

const MAX_UNANSWERED: usize = 256;

/// A request by which a running tool lists or calls other tools, or asks the user.
pub enum NestedRequest {
    List(ListTools),
    Start(StartTool),
    Wait(WaitTool),
    Poll(PollTool),
    Cancel(CancelTool),
    Dispose(DisposeTool),
    Read(ReadResult),
    Release(ReleaseResult),
    Ask(AskUser),
}

/// The requests of one tool call. The stream ends when that call does.
pub type NestedRequests = mpsc::Receiver<(NestedRequest, Responder)>;

/// Answers one [`NestedRequest`].
pub struct Responder {
    connection: Arc<Connection>,
    id: RequestId,
    /// Counts the request against `MAX_UNANSWERED` until its answer is sent.
    unanswered: OwnedSemaphorePermit,
}

/// The tool calls running in one process that may make nested requests.
pub(crate) struct ParentCalls {
    connection: Arc<Connection>,
    may_invoke: bool,
    /// By the JSON-RPC id of their `tool.call`.
    running: Mutex<HashMap<u64, ParentRequest>>,
}

struct ParentRequest {
    requests: mpsc::Sender<(NestedRequest, Responder)>,
    unanswered: Arc<Semaphore>,
    max_message_bytes: usize,
}

/// Keeps a call registered in [`ParentCalls`] until it is dropped.
pub(crate) struct ParentGuard {
    parents: Arc<ParentCalls>,
    request_id: u64,
}

/// Whether an extension with this grant may call other tools.
pub(crate) fn may_invoke(grant: &Grant) -> bool {
    grant.access.permissions.contains(INVOKE_TOOLS)
}

impl ParentCalls {
    pub(crate) fn new(connection: Arc<Connection>, grant: Option<&Grant>) -> Self {
        Self { connection, may_invoke: grant.is_some_and(may_invoke), running: Mutex::default() }
    }

    /// Accepts nested requests for the `tool.call` that will be sent with `request_id`.
    pub(crate) fn register(
        self: &Arc<Self>,
        request_id: u64,
        max_message_bytes: usize,
    ) -> (ParentGuard, NestedRequests) {
        let (requests, received) = mpsc::channel(MAX_UNANSWERED);
        let unanswered = Arc::new(Semaphore::new(MAX_UNANSWERED));
        self.running
            .lock()
            .insert(request_id, ParentRequest { requests, unanswered, max_message_bytes });
        (ParentGuard { parents: self.clone(), request_id }, received)
    }

    /// Hands a request to the call that it names. This never waits, so that one call's requests
    /// hold up no other's.
    pub(super) fn forward(
        &self,
        id: &RequestId,
        method: &str,
        params: &RawValue,
    ) -> Result<(), RemoteError> {
        #[derive(Deserialize)]
        struct Addressed {
            request_id: u64,
        }
        if !self.may_invoke && method != AskUser::NAME {
            return Err(invalid(format!("permission denied: {INVOKE_TOOLS} required")));
        }
        let Addressed { request_id } = parse(params)?;
        let running = self.running.lock();
        let parent = running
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
        let unanswered = parent.unanswered.clone().try_acquire_owned().map_err(|_| flood())?;
        let responder =
            Responder { connection: self.connection.clone(), id: id.clone(), unanswered };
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
            AskUser::NAME => parse(params).map(Self::Ask),
            _ => Err(RemoteError::method_not_found()),
        }
    }
}

impl Responder {
    /// Sends the answer in the background, without waiting for the sidecar to read it.
    pub fn answer(self, outcome: Result<impl Serialize, impl Display>) {
        let outcome: Result<Value, _> = outcome
            .map_err(invalid)
            .and_then(|result| serde_json::to_value(result).map_err(invalid));
        tokio::spawn(async move {
            let Self { connection, id, unanswered } = self;
            connection.respond(&id, outcome).await;
            drop(unanswered);
        });
    }
}

impl Drop for ParentGuard {
    fn drop(&mut self) {
        self.parents.running.lock().remove(&self.request_id);
    }
}
