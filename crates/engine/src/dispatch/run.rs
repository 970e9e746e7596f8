//! Running a call that is approved, and what is done when that goes wrong.

use std::{
    panic::AssertUnwindSafe,
    pin::pin,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures_util::FutureExt;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use turnhouse_gate::{ToolPermit, ToolScope};
use turnhouse_host::{Fault, HostError, ToolSlot, jittered_pause};
use turnhouse_protocol::{
    ErrorCode, EventKind,
    extension::{ErrorKind, ToolCall, ToolOutput},
};
use turnhouse_tools::{
    Ran, Target, WorkspaceTool,
    remote::{CallIds, Ticket, Unreached},
};

use super::{Dispatch, Input};
use crate::{
    Halt, Journal,
    agents::Origin,
    health::CallOutcome,
    memory::MemoryTool,
    offer::{Kind, Tool},
    turn::Turn,
};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// What will run a call, with nothing left to wait for.
enum Runner {
    Workspace(WorkspaceTool),
    Memory(MemoryTool),
    Code,
    Agent,
    Workflow,
    Sidecar(ToolSlot),
}

/// How a call ended, if it did not end the turn.
enum Outcome {
    /// The tool did its job, even if the result is an error.
    Answered(ToolOutput),
    /// The tool broke down. Trying again would not help, or would take as long again.
    Broken(ToolOutput),
    /// The tool broke down in a way that may pass, perhaps after this long.
    Passing(ToolOutput, Option<Duration>),
    /// It timed out sooner than it would in other sessions, which share its circuit breaker.
    CutShort(ToolOutput),
    Elsewhere(Target),
}

impl<J: Journal> Turn<'_, J> {
    pub(super) async fn run_with_retries(
        &self,
        on: &Dispatch<'_>,
        tool: &Tool,
        input: &Input,
        target: &Target,
        decided_by: &str,
    ) -> Result<Ran, Halt> {
        let mut retries = 0;
        loop {
            let runner = match self.unless_stopped_or(&on.stop, self.runner(on, tool)).await? {
                Ok(runner) => runner,
                Err(error) if ends_the_turn(&error) => return Err(error.into()),
                Err(error) if retries > 0 => {
                    let reason = format!("The call failed, and could not be made again: {error}.");
                    return Ok(Ran::Done(ToolOutput::error(reason)));
                }
                Err(error) => {
                    return self
                        .refuse(on, "unavailable", format!("The call did not run: {error}."))
                        .await
                        .map(Ran::Done);
                }
            };
            self.spent.lock().check_total(&self.spec.budget)?;
            let scope = ToolScope {
                tool: tool.runtime_name.clone(),
                subject: target.subject.clone(),
                is_read_only: tool.spec.read_only,
            };
            let permit = self.permit(on, decided_by, scope).await?;
            // Only now may the next call come forward, so calls that do not wait are
            // announced in their order.
            on.ticket.start();
            on.has_run.store(true, Ordering::Relaxed);

            let began = Instant::now();
            let ran = AssertUnwindSafe(self.run_once(on, tool, runner, permit, input, target))
                .catch_unwind()
                .await;
            let outcome = ran.unwrap_or_else(|_| {
                Ok(Outcome::Broken(ToolOutput::error("The tool failed unexpectedly.")))
            })?;
            let (output, outcome, pause) = match outcome {
                Outcome::Answered(output) if output.is_error => {
                    (output, CallOutcome::ErrorResult, None)
                }
                Outcome::Answered(output) => (output, CallOutcome::Success, None),
                Outcome::Elsewhere(real) => return Ok(Ran::Elsewhere(real)),
                Outcome::Broken(output) => (output, CallOutcome::Breakdown, None),
                Outcome::CutShort(output) => (output, CallOutcome::CutShort, None),
                Outcome::Passing(output, asked) => (
                    output,
                    CallOutcome::Breakdown,
                    Some(
                        asked
                            .unwrap_or_else(|| jittered_pause(FIRST_PAUSE, LONGEST_PAUSE, retries)),
                    ),
                ),
            };
            let health = &self.engine.health;
            health.note(
                &tool.runtime_name,
                outcome,
                began.elapsed(),
                self.engine.policy.load().breaker,
            );
            let may_retry = on.is_repeatable(tool)
                && retries < self.engine.policy.load().retries
                && health.open_for(&tool.runtime_name).is_none();
            let Some(pause) = pause.filter(|pause| may_retry && *pause <= LONGEST_PAUSE) else {
                return Ok(Ran::Done(output));
            };
            retries += 1;
            self.progress_of(on)(format!("it failed; trying again in {} ms", pause.as_millis()));
            self.unless_stopped_or(&on.stop, sleep(pause)).await?;
        }
    }

    async fn runner(&self, on: &Dispatch<'_>, tool: &Tool) -> Result<Runner, HostError> {
        Ok(match &tool.kind {
            Kind::Workspace(kind) => Runner::Workspace(*kind),
            Kind::Memory(kind) => Runner::Memory(*kind),
            Kind::Code => Runner::Code,
            Kind::Agent => Runner::Agent,
            Kind::Workflow => Runner::Workflow,
            Kind::Extension(tool) => {
                Runner::Sidecar(self.engine.host.reserve_tool(tool, self.scope_of(on)).await?)
            }
        })
    }

    async fn run_once(
        &self,
        on: &Dispatch<'_>,
        tool: &Tool,
        runner: Runner,
        permit: ToolPermit,
        input: &Input,
        target: &Target,
    ) -> Result<Outcome, Halt> {
        let asked = input.get("timeout_ms").filter(|_| matches!(runner, Runner::Workspace(_)));
        let limits = [tool.spec.timeout_ms, asked.and_then(|ms| ms.as_u64())];
        let limit = limits
            .into_iter()
            .flatten()
            .map(Duration::from_millis)
            .fold(self.spec.budget.tool_timeout, Duration::min);
        let origin =
            Origin { call_id: Some(&on.call.id), held: self.scope_of(on).held, stop: &on.stop };
        let _pause =
            matches!(runner, Runner::Agent | Runner::Workflow).then(|| on.tree.clock.pause());
        // The larger futures are boxed, so that no call's is as large as all of them.
        Ok(Outcome::Answered(match runner {
            Runner::Memory(kind) => self.use_memory(kind, input).await?,
            Runner::Workspace(kind) => {
                return Box::pin(self.run_in_workspace(on, kind, input, target, limit)).await;
            }
            Runner::Agent => Box::pin(self.use_agent(origin, input)).await?,
            Runner::Workflow => Box::pin(self.use_workflow(origin, input)).await?,
            Runner::Code => Box::pin(self.run_script(on, tool, input, limit)).await?,
            Runner::Sidecar(slot) => {
                let call = (slot, permit, self.params(on, input));
                return Ok(match Box::pin(self.run_in_sidecar(on, tool, call, limit)).await? {
                    Some(result) => result.map_or_else(|error| classify(&error), Outcome::Answered),
                    None => self.sidecar_timed_out(tool, limit),
                });
            }
        }))
    }

    fn sidecar_timed_out(&self, tool: &Tool, limit: Duration) -> Outcome {
        let output = ToolOutput::error(format!(
            "The call timed out after {limit:?}, and its outcome is unknown."
        ));
        let declared = tool.spec.timeout_ms.map_or(Duration::MAX, Duration::from_millis);
        if limit < declared.min(self.spec.budget.usual_tool_timeout) {
            Outcome::CutShort(output)
        } else {
            Outcome::Broken(output)
        }
    }

    fn params(&self, on: &Dispatch<'_>, input: &Input) -> ToolCall {
        let mut params = ToolCall::default();
        (params.input, params.call_id) = (input.clone(), on.call.id.clone());
        params.session_id = Some(self.spec.session_id.clone());
        params.cwd = self.workspace.path().to_owned();
        params.caller.root_session_id.clone_from(&self.lineage.family.root_session_id);
        params.caller.agent_profile.clone_from(&self.spec.profile);
        params.caller.parent_call_id = self.parent_id(on);
        params
    }

    /// What a nested call says of itself may hold its output, so it is not shown.
    pub(super) fn progress_of(&self, on: &Dispatch<'_>) -> impl Fn(String) + Send + Sync + use<J> {
        let shown = on.parent.is_none().then(|| (self.journal.clone(), on.call.id.clone()));
        move |message| {
            if let Some((journal, id)) = &shown {
                journal.show(EventKind::tool_progress(id, message));
            }
        }
    }

    /// A call that is stopped is not dropped: it kills what it started, and the turn waits for that.
    /// A command that runs too long is the command's fault, and no breakdown of the tool.
    async fn run_in_workspace(
        &self,
        on: &Dispatch<'_>,
        kind: WorkspaceTool,
        input: &Input,
        target: &Target,
        limit: Duration,
    ) -> Result<Outcome, Halt> {
        let stop = CancellationToken::new();
        let call = turnhouse_tools::Call {
            max_bytes: on.max_output_bytes,
            stop: stop.clone(),
            progress: Arc::new(self.progress_of(on)),
        };
        let ids = CallIds {
            turn_id: self.spec.turn_id.clone(),
            stage: self.lineage.part.map(|part| part.name.to_owned()),
            call_id: on.call.id.clone(),
        };
        let ready = match self
            .unless_stopped_or(&on.stop, self.workspace.ready(kind, input, &ids))
            .await?
        {
            Ok(ready) => ready,
            Err(Unreached::Unusable(error)) => {
                let _ = on.round.failure.set(error);
                let reason = "The call did not run: the workspace cannot be opened.";
                return Ok(Outcome::Answered(ToolOutput::error(reason)));
            }
            Err(Unreached::Lost(error)) => {
                let reason = format!(
                    "The call did not run: {error}.\n{}",
                    error.detail.as_deref().unwrap_or("")
                );
                return Ok(Outcome::Answered(ToolOutput::error(reason.trim_end())));
            }
        };
        // A call that was never polled must not begin during the cleanup.
        self.unless_stopped_or(&on.stop, async {}).await?;
        let ticket = Ticket { ids, approved: target.subject.clone(), timeout: limit };
        let mut running = pin!(ready.run(kind, input.clone(), call, ticket));
        let stopped = match self.unless_stopped_or(&on.stop, timeout(limit, &mut running)).await {
            Ok(Ok(Ran::Done(output))) => return Ok(Outcome::Answered(output)),
            Ok(Ok(Ran::Elsewhere(real))) => return Ok(Outcome::Elsewhere(real)),
            stopped => stopped,
        };
        stop.cancel();
        let grace = self.engine.policy.load().grace;
        let partial = match timeout(grace, running).await {
            Ok(Ran::Done(partial)) => partial,
            _ => ToolOutput::new("Its outcome is unknown."),
        };
        stopped.map(|_| Outcome::Answered(self.timed_out(partial, limit)))
    }

    pub(super) fn timed_out(&self, partial: ToolOutput, limit: Duration) -> ToolOutput {
        let fix = if limit == self.spec.budget.tool_timeout {
            " The user can raise tool_timeout_ms under [limits] in config.toml."
        } else {
            ""
        };
        turnhouse_tools::timed_out(partial, limit, fix)
    }
}

fn classify(error: &HostError) -> Outcome {
    use ErrorKind::{Overloaded, RateLimited, Unavailable};
    let unknown = || ToolOutput::error(format!("The call's outcome is unknown: {error}."));
    let HostError::Sidecar { fault, .. } = error else { return Outcome::Broken(unknown()) };
    match fault {
        Fault::Reported(data) => {
            let output = ToolOutput::error(format!(
                "The tool failed: {}",
                error.detail().unwrap_or("it gave no reason")
            ));
            match data.kind {
                RateLimited | Overloaded | Unavailable => {
                    Outcome::Passing(output, data.retry_after_ms.map(Duration::from_millis))
                }
                _ => Outcome::Answered(output),
            }
        }
        Fault::RequestTooLarge(_) => {
            Outcome::Answered(ToolOutput::error("The call did not run: its input is too large."))
        }
        Fault::Died(_) => Outcome::Passing(unknown(), None),
        _ => Outcome::Broken(unknown()),
    }
}

/// Whether no other call could do better.
fn ends_the_turn(error: &HostError) -> bool {
    matches!(
        error.code(),
        ErrorCode::TrustUnreadable | ErrorCode::AuditUnavailable | ErrorCode::Interrupted
    )
}
