//! One call to an extension's tool.

use serde::Deserialize;
use serde_json::value::RawValue;
use turnhouse_gate::ToolPermit;
use turnhouse_home::text;
use turnhouse_process::sandbox::looks_like_denial;
use turnhouse_protocol::{
    Block, Method,
    extension::{TOOL_PROGRESS, ToolCall, ToolOutput, ToolProgress},
};
use turnhouse_rpc::Listener;

use super::{slot::Slot, tool_list::ExtensionTool};
use crate::{
    depth::json_nests_too_deep,
    error::{Fault, HostError},
    extension::connection::Connection,
    services::nested::{NestedRequests, ParentGuard},
    supervisor::scope::HeldSlot,
    synaps::{Protocol, v1},
};

const MAX_PROGRESS_BYTES: usize = 1024;

/// Room in a sidecar for one call to one tool.
pub struct ToolSlot {
    slot: Slot,
    /// The name that the sidecar registered for the tool.
    own_name: String,
    /// `ID:tool`, which the call's permit must name.
    runtime_name: String,
    /// Set if the call may make nested requests.
    as_parent: Option<ParentGuard>,
}

impl ToolSlot {
    pub(super) fn new(slot: Slot, tool: &ExtensionTool) -> Self {
        Self {
            slot,
            own_name: tool.own_name.clone(),
            runtime_name: tool.runtime_name(),
            as_parent: None,
        }
    }

    /// Lets the call make `tools.*` requests, if its grant does too.
    pub fn nested_requests(&mut self, max_message_bytes: usize) -> NestedRequests {
        let (guard, requests) =
            self.slot.process.parents.register(self.slot.request_id, max_message_bytes);
        self.as_parent = Some(guard);
        requests
    }

    /// This slot, for the `Scope` of the call's nested calls.
    pub fn held(&self) -> HeldSlot {
        HeldSlot(self.slot.process.clone())
    }

    /// Resolves when the sidecar has stopped working on the call, which may be well after a cancel.
    pub fn stopped(&self) -> impl Future<Output = ()> + use<> {
        self.slot.stopped()
    }

    /// Makes the call. Dropping the future cancels it.
    ///
    /// - `permit` must name the tool that this slot was reserved for, or nothing is sent.
    /// - `show_progress` must not block.
    pub async fn call(
        self,
        permit: ToolPermit,
        mut call: ToolCall,
        show_progress: impl FnMut(String) + Send + 'static,
    ) -> Result<ToolOutput, HostError> {
        // The guard is named, so that nested requests are accepted until the call ends.
        let Self { slot, own_name, runtime_name, as_parent: _guard } = self;
        permit.check(&runtime_name)?;
        let connection = slot.process.connection.clone();
        call.name = own_name;
        let params = v1::adapt(connection.protocol, &call, &v1::TOOL_CALL_KEYS);
        let listener = progress_listener(show_progress);
        let result = slot.send(ToolCall::NAME, &params, Some(listener)).await?;
        match connection.protocol {
            Protocol::V1 => Ok(v1::tool_output(&connection.parse(&result)?)),
            Protocol::V2 => read_output(&connection, &call, &result),
        }
    }
}

fn progress_listener(mut show: impl FnMut(String) + Send + 'static) -> Listener {
    Box::new(move |method, params| {
        if method == TOOL_PROGRESS
            && let Ok(progress) = serde_json::from_str::<ToolProgress>(params.get())
        {
            show(text::cut(&progress.message, MAX_PROGRESS_BYTES).to_owned());
        }
    })
}

/// Parses and checks a version 2 result.
fn read_output(
    connection: &Connection,
    call: &ToolCall,
    result: &RawValue,
) -> Result<ToolOutput, HostError> {
    /// A result need not say which call it answers, but if it does, it must be right.
    #[derive(Deserialize)]
    struct Identity {
        call_id: Option<String>,
        session_id: Option<String>,
    }

    let refuse = |reason| Err(connection.extension.fault(Fault::BadReply(reason), None));
    if json_nests_too_deep(result) {
        return refuse("is nested too deeply");
    }
    let Identity { call_id, session_id } = connection.parse(result)?;
    if call_id.is_some_and(|id| id != call.call_id)
        || session_id.is_some_and(|id| Some(id) != call.session_id)
    {
        return refuse("names another call");
    }
    let output: ToolOutput = connection.parse(result)?;
    // The extension's status shows its latest denial, which it finds in the log.
    if output.is_error
        && let Some(denial) = output.content.text().lines().rfind(|line| looks_like_denial(line))
    {
        connection.extension.log.note(format_args!("{} failed: {denial}", call.name));
    }
    if !output.content.blocks().iter().all(Block::is_plain) {
        return refuse("has a block that is neither text nor an image nor a PDF");
    }
    Ok(output)
}
