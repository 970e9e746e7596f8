//! What the tools that act on the workspace have in common.

use std::{pin::pin, time::Duration};

use futures_util::{FutureExt, future::join};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use turnhouse_engine::{
    CallId, Halt, RunningTurn,
    tool::{Call, Footprint, Outcome, Previewed, Subject},
};
use turnhouse_gate::{ToolPermit, ToolScope};
use turnhouse_home::text::push_note;
use turnhouse_protocol::extension::{ToolOutput, ToolSpec};
use turnhouse_workspace::{
    CHANGED_TRIGGERS, CallIds, CallLimits, NOTICES, Operation, OperationKind, Preview, QueryError,
    Ran, Ready, Target, Workspace, remote::Unreachable, session::Attendance,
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
    /// As [`BuiltIn::PLANS`].
    const PLANS: bool = Self::KIND.is_read_only();

    fn operation(self) -> Operation;

    /// The call's own limit, in place of the usual one.
    fn timeout(&self) -> Option<Duration> {
        None
    }

    /// As [`BuiltIn::offer`].
    fn offer(spec: ToolSpec, _listing: &Listing<'_>) -> Option<ToolSpec> {
        Some(spec)
    }
}

impl<T: WorkspaceTool> BuiltIn for T {
    const NAME: &'static str = <T as WorkspaceTool>::NAME;
    const DESCRIPTION: &'static str = <T as WorkspaceTool>::DESCRIPTION;
    const IS_READ_ONLY: bool = T::KIND.is_read_only();
    const SUBJECT: Subject = <T as WorkspaceTool>::SUBJECT;
    const INSPECTS: bool = <T as WorkspaceTool>::INSPECTS;
    const PLANS: bool = <T as WorkspaceTool>::PLANS;

    fn offer(mut spec: ToolSpec, listing: &Listing<'_>) -> Option<ToolSpec> {
        let restrictions = listing.restrictions;
        if !restrictions.allows(T::KIND) {
            return None;
        }
        spec.timeout_ms = restrictions.timeout.and_then(|limit| limit.as_millis().try_into().ok());
        <T as WorkspaceTool>::offer(spec, listing)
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
        Some(workspace.target(&workspace.confine(self.operation())))
    }

    async fn preview(self, id: &CallId, turn: &RunningTurn) -> Previewed {
        if T::KIND.is_read_only() || T::KIND.runs_commands() {
            return Ok(Ok(Preview::default()));
        }
        let operation = self.operation();
        // The call's input is about to leave this machine.
        if turn.workspace.local_path().is_none() {
            let subject = turn.workspace.target(&operation).subject;
            let scope = ToolScope {
                tool: "preview".into(),
                subject,
                is_read_only: true,
                was_explicit: false,
            };
            drop(turn.permit(id, scope, "read_only").await?);
        }
        Ok(match turn.workspace.preview(&operation).await {
            Err(QueryError::Refused(reason)) => Err(reason),
            // If the user allows it, the call itself says what is wrong with the link.
            previewed => Ok(previewed.unwrap_or_default()),
        })
    }

    async fn run(
        self,
        permit: ToolPermit,
        call: &Call<'_>,
        _: &ToolServices,
    ) -> Result<Outcome, Halt> {
        let limit = self.timeout().map_or(call.timeout, |own| own.min(call.longest_timeout));
        let turn = call.turn;
        let ids = CallIds {
            session_id: turn.spec.session_id.to_string(),
            turn_id: turn.spec.turn_id.to_string(),
            stage: turn.lineage.stage.map(str::to_owned),
            call_id: call.id.to_string(),
        };
        let operation = turn.workspace.confine(self.operation());
        let path = turn.workspace.target(&operation).path;
        let readied = turn.workspace.ready(operation, ids, turn.lineage.family.consents());
        let (ready, attendance) = match call.guard(readied).await? {
            Ok(ready) => ready,
            Err(unreachable) => return Ok(not_reached(unreachable)),
        };
        let done = CancellationToken::new();
        let performed =
            perform(ready, permit, call, limit, T::KIND.runs_commands()).inspect(|_| done.cancel());
        match join(performed, attend(attendance, call, &done)).await {
            (Ok(Outcome::Stopped(_, halt)), _) if !T::KIND.runs_commands() => Err(halt),
            (stopped @ Ok(Outcome::Stopped(..)), _) => stopped,
            (outcome, attended) => {
                if let (Ok(Outcome::Answered(ToolOutput { is_error: false, .. })), Some(path)) =
                    (&outcome, path)
                {
                    turn.briefing.touch(path);
                }
                attended.and(outcome)
            }
        }
    }
}

/// Puts the commands' questions to the user. One that is open when the call is `done` is seen through.
async fn attend(
    mut attendance: Attendance,
    call: &Call<'_>,
    done: &CancellationToken,
) -> Result<(), Halt> {
    while let Some(question) = done.run_until_cancelled(attendance.recv()).await.flatten() {
        call.petitioner.ask_to_widen(question).await?;
    }
    Ok(())
}

/// An operation that is stopped is not dropped: it kills what it started, and the turn waits for
/// that. A command that runs too long is the command's fault, and no breakdown of the tool.
async fn perform(
    ready: Ready,
    permit: ToolPermit,
    call: &Call<'_>,
    limit: Duration,
    runs_commands: bool,
) -> Result<Outcome, Halt> {
    // An operation that was never polled must not begin during the cleanup.
    call.turn.stop.check_part(call.stop)?;
    let stop = CancellationToken::new();
    let limits = CallLimits {
        max_bytes: call.max_output_bytes,
        stop: stop.clone(),
        progress: call.progress.clone(),
        shows_output: runs_commands && !call.turn.has_output_guard(),
    };
    let mut running = pin!(ready.run(permit, limits, limit));
    let halt = match call.within(limit, &mut running).await {
        Ok(Some(Ran::Done(output))) => {
            tell_the_user(call, &output);
            return Ok(Outcome::Answered(output));
        }
        Ok(Some(Ran::Redirected(target))) => return Ok(Outcome::Redirected(target)),
        Ok(None) => None,
        Err(halt) => Some(halt),
    };
    stop.cancel();
    let partial = match timeout(call.grace, running).await {
        Ok(Ran::Done(partial)) => partial,
        _ => ToolOutput::new("Its outcome is unknown."),
    };
    tell_the_user(call, &partial);
    let Some(halt) = halt else { return Ok(Outcome::Answered(call.timed_out(partial, limit))) };
    let mut text = partial.content.text();
    push_note(&mut text, "The turn ended while this call was running, so its outcome is unknown.");
    Ok(Outcome::Stopped(ToolOutput::error(text), halt))
}

/// Of what the user has to know, and the model might not pass on.
fn tell_the_user(call: &Call<'_>, output: &ToolOutput) {
    let Some(display) = &output.display else { return };
    for notice in display[NOTICES].as_array().into_iter().flatten().filter_map(|it| it.as_str()) {
        call.turn.recorder.notice("turnhouse", notice.to_owned());
    }
    let Some(files) = display[CHANGED_TRIGGERS].as_array() else { return };
    let files = Vec::from_iter(files.iter().filter_map(|file| file.as_str())).join(", ");
    let notice = format!(
        "a command changed {files}. Git runs what is there outside the sandbox, so look before you next run git"
    );
    call.turn.recorder.notice("turnhouse", notice);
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
