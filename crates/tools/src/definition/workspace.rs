//! What the tools that act on the workspace have in common.

use std::{pin::pin, time::Duration};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use turnhouse_engine::{
    Halt,
    tool::{Call, Footprint, Outcome, Subject},
};
use turnhouse_gate::ToolPermit;
use turnhouse_protocol::{
    ApprovalRequest,
    extension::{ToolOutput, ToolSpec},
};
use turnhouse_workspace::{
    Operation, OperationKind, Ran, Ready, Restrictions, Target, Workspace,
    remote::{CallIds, Unreachable},
};

use super::built_in::{BuiltIn, Listing, ToolServices};

/// A built-in tool that is one [`Operation`]. The workspace says what a call touches, whether it
/// is allowed there, and performs it, here or on a node.
pub(crate) trait WorkspaceTool: DeserializeOwned + JsonSchema + Send + 'static {
    const NAME: &'static str;
    const DESCRIPTION: &'static str;
    const KIND: OperationKind;
    const SUBJECT: Subject = Subject::Path;
    /// As [`BuiltIn::INSPECTS`].
    const INSPECTS: bool = Self::KIND.is_read_only();

    fn operation(self) -> Operation;

    /// The call's own limit, which counts if it is shorter than the session's.
    fn timeout(&self) -> Option<Duration> {
        None
    }

    /// As [`BuiltIn::offer`].
    fn offer(spec: ToolSpec, _restrictions: &Restrictions) -> Option<ToolSpec> {
        Some(spec)
    }

    /// As [`BuiltIn::preview`].
    fn preview(_request: &mut ApprovalRequest, _workspace: &Workspace) {}
}

impl<T: WorkspaceTool> BuiltIn for T {
    const NAME: &'static str = <T as WorkspaceTool>::NAME;
    const DESCRIPTION: &'static str = <T as WorkspaceTool>::DESCRIPTION;
    const IS_READ_ONLY: bool = T::KIND.is_read_only();
    const SUBJECT: Subject = <T as WorkspaceTool>::SUBJECT;
    const INSPECTS: bool = <T as WorkspaceTool>::INSPECTS;

    fn offer(mut spec: ToolSpec, Listing { restrictions, .. }: &Listing<'_>) -> Option<ToolSpec> {
        if !restrictions.allows(T::KIND) {
            return None;
        }
        spec.timeout_ms = restrictions.timeout.and_then(|limit| limit.as_millis().try_into().ok());
        <T as WorkspaceTool>::offer(spec, restrictions)
    }

    fn refusal(self, workspace: &Workspace) -> Option<String> {
        workspace.check(&self.operation()).err().map(|error| error.to_string())
    }

    fn footprint(self, workspace: &Workspace) -> Footprint {
        match workspace.extent(&self.operation()) {
            Some(path) => Footprint::Files { path, writes: !Self::IS_READ_ONLY },
            None => Footprint::Exclusive,
        }
    }

    fn target(self, workspace: &Workspace) -> Option<Target> {
        Some(workspace.target(&self.operation()))
    }

    fn preview(request: &mut ApprovalRequest, workspace: &Workspace) {
        <T as WorkspaceTool>::preview(request, workspace);
    }

    async fn run(
        self,
        permit: ToolPermit,
        call: &Call<'_>,
        _: &ToolServices,
    ) -> Result<Outcome, Halt> {
        let limit = self.timeout().map_or(call.timeout, |own| own.min(call.timeout));
        let turn = call.turn;
        let ids = CallIds {
            turn_id: turn.spec.turn_id.to_string(),
            stage: turn.lineage.stage.map(str::to_owned),
            call_id: call.id.to_string(),
        };
        match call.guard(turn.workspace.ready(self.operation(), ids)).await? {
            Ok(ready) => perform(ready, permit, call, limit).await,
            Err(unreachable) => Ok(not_reached(unreachable)),
        }
    }
}

/// An operation that is stopped is not dropped: it kills what it started, and the turn waits for
/// that. A command that runs too long is the command's fault, and no breakdown of the tool.
async fn perform(
    ready: Ready,
    permit: ToolPermit,
    call: &Call<'_>,
    limit: Duration,
) -> Result<Outcome, Halt> {
    // An operation that was never polled must not begin during the cleanup.
    call.turn.stop.check_part(call.stop)?;
    let stop = CancellationToken::new();
    let terms = turnhouse_workspace::Terms {
        max_bytes: call.max_output_bytes,
        stop: stop.clone(),
        progress: call.progress.clone(),
    };
    let mut running = pin!(ready.run(permit, terms, limit));
    let halt = match call.guard(timeout(limit, &mut running)).await {
        Ok(Ok(Ran::Done(output))) => return Ok(Outcome::Answered(output)),
        Ok(Ok(Ran::Redirected(target))) => return Ok(Outcome::Redirected(target)),
        Ok(Err(_timed_out)) => None,
        Err(halt) => Some(halt),
    };
    stop.cancel();
    let partial = match timeout(call.grace, running).await {
        Ok(Ran::Done(partial)) => partial,
        _ => ToolOutput::new("Its outcome is unknown."),
    };
    match halt {
        Some(halt) => Err(halt),
        None => Ok(Outcome::Answered(call.timed_out(partial, limit))),
    }
}

fn not_reached(unreachable: Unreachable) -> Outcome {
    match unreachable {
        Unreachable::Unusable(error) => {
            let reason = "The call did not run: the workspace cannot be opened.";
            Outcome::Fatal(ToolOutput::error(reason), error)
        }
        Unreachable::Lost(error) => {
            let detail = error.detail.as_deref().unwrap_or("");
            let reason = format!("The call did not run: {error}.\n{detail}");
            Outcome::Answered(ToolOutput::error(reason.trim_end()))
        }
    }
}
