//! An extension's tool, which runs in its sidecar.

mod handles;

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream};
use serde_json::Value;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use turnhouse_engine::{
    Halt,
    tool::{
        Call, Definition, Delegation, Footprint, Input, Outcome, Registered, Reservation, Subject,
        Tool,
    },
};
use turnhouse_gate::ToolPermit;
use turnhouse_host::{ExtensionTool, Fault, Host, HostError, Scope, ToolSlot};
use turnhouse_protocol::extension::{ErrorKind, ToolCall, ToolOutput};
use turnhouse_workspace::Workspace;

use self::handles::Handles;

struct SidecarTool {
    host: Arc<Host>,
    tool: ExtensionTool,
}

pub(crate) fn register(host: &Arc<Host>, tool: ExtensionTool, is_deferred: bool) -> Registered {
    let definition = Definition {
        spec: tool.spec.clone(),
        runtime_name: tool.runtime_name(),
        extension: Some(tool.plugin.clone()),
        instructions: tool.instructions.clone(),
        is_deferred,
        subject: Subject::Text,
        delegation: if tool.may_nest { Delegation::Sometimes } else { Delegation::Never },
        is_remembered: true,
    };
    Registered::new(definition, SidecarTool { host: host.clone(), tool })
}

impl Tool for SidecarTool {
    fn footprint(&self, input: &Input, _: &Workspace) -> Footprint {
        let ExtensionTool { plugin, spec, sees_files, .. } = &self.tool;
        if !spec.parallel {
            return Footprint::Exclusive;
        }
        let resource = spec.resource.as_ref().map(|pointer| {
            // Calls that all leave the resource out mean the same default one.
            let value = Value::from(input.clone()).pointer(pointer).cloned().unwrap_or_default();
            (plugin.clone(), value)
        });
        Footprint::Sidecar { resource, sees_files: *sees_files, writes: !spec.read_only }
    }

    fn reserve<'a>(
        &'a self,
        scope: Scope<'a>,
    ) -> BoxFuture<'a, Result<Reservation<'a>, HostError>> {
        Box::pin(async move {
            let slot = self.host.reserve_tool(&self.tool, scope).await?;
            let declared = self.tool.spec.timeout_ms.map_or(Duration::MAX, Duration::from_millis);
            let writes_files = self.tool.writes_files;
            Ok(Reservation::new(Some(slot.held()), move |permit, call| {
                Box::pin(async move {
                    let watching =
                        if writes_files { call.turn.workspace.watch().await } else { None };
                    let ran = run(slot, permit, call).await;
                    if let Some(watching) = watching
                        && let Some(notice) = watching.end(false).await
                    {
                        call.turn.recorder.notice("turnhouse", notice);
                    }
                    Ok(match ran? {
                        Some(Ok(output)) => Outcome::Answered(output),
                        Some(Err(error)) => classify(&error),
                        None => timed_out(call, declared),
                    })
                })
            }))
        })
    }
}

/// Makes the call, and serves the sidecar's `tools.*` requests meanwhile. None if its time ran out.
async fn run(
    mut slot: ToolSlot,
    permit: ToolPermit,
    call: &Call<'_>,
) -> Result<Option<Result<ToolOutput, HostError>>, Halt> {
    let handles = &Handles::new(call);
    let mut requests = slot.nested_requests(call.tree.limits.max_message_bytes);
    let ended = &CancellationToken::new();
    let nested = stream::poll_fn(|context| requests.poll_recv(context))
        .for_each_concurrent(None, |(request, responder)| handles.serve(request, responder, ended));
    let process = slot.held();
    let mut stopped = pin!(slot.stopped());
    let progress = call.progress.clone();
    let answered = slot.call(permit, params(call), move |message| progress(message));
    let answered = async {
        let _ends_its_questions = ended.clone().drop_guard();
        answered.await
    };
    let result = call.with_nested(answered, nested.boxed()).await;

    // A process that ignores a cancel is stopped once its other requests have ended. But one of
    // those may be an ancestor's, which is waiting for this call.
    let stop = &call.turn.stop;
    // The kill ends other sessions' calls too, so no session's own limit may bring it forward.
    let patience = call.turn.spec.budget.usual_tool_timeout;
    if call.is_nested && stop.guard(timeout(patience, &mut stopped)).await?.is_err() {
        process.kill();
        stop.guard(stopped).await?;
    }
    Ok(result?.map(|result| result.map(|output| handles.with_attachments(output))))
}

fn params(call: &Call<'_>) -> ToolCall {
    let turn = call.turn;
    let mut params = ToolCall::default();
    params.input = call.input.clone();
    params.call_id = call.id.to_string();
    params.session_id = Some(turn.spec.session_id.to_string());
    params.cwd = turn.workspace.path().to_owned();
    params.caller.root_session_id = turn.lineage.family.root_session_id.to_string();
    params.caller.agent_profile = turn.spec.settings.profile.clone();
    params.caller.parent_call_id = call.parent_id.map(ToString::to_string);
    params
}

/// A timeout counts against the tool only if it would have come in any session. `declared` is the
/// tool's own limit.
fn timed_out(call: &Call<'_>, declared: Duration) -> Outcome {
    let limit = call.timeout;
    let text = format!("The call timed out after {limit:?}, and its outcome is unknown.");
    if limit < declared.min(call.turn.spec.budget.usual_tool_timeout) {
        Outcome::CutShort(ToolOutput::error(text))
    } else {
        Outcome::Broken(ToolOutput::error(text))
    }
}

fn classify(error: &HostError) -> Outcome {
    use ErrorKind::{Overloaded, RateLimited, Unavailable};
    let unknown = || ToolOutput::error(format!("The call's outcome is unknown: {error}."));
    let HostError::Sidecar { fault, .. } = error else { return Outcome::Broken(unknown()) };
    match fault {
        Fault::Reported(data) => {
            let reason = error.detail().unwrap_or("it gave no reason");
            let output = ToolOutput::error(format!("The tool failed: {reason}"));
            match data.kind {
                RateLimited | Overloaded | Unavailable => {
                    Outcome::Transient(output, data.retry_after_ms.map(Duration::from_millis))
                }
                _ => Outcome::Answered(output),
            }
        }
        Fault::RequestTooLarge(_) => {
            Outcome::Answered(ToolOutput::error("The call did not run: its input is too large."))
        }
        Fault::Died(_) => Outcome::Transient(unknown(), None),
        _ => Outcome::Broken(unknown()),
    }
}
