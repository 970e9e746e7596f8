//! Running a call that is approved, and what is done when that goes wrong.

use std::{panic::AssertUnwindSafe, sync::atomic::Ordering, time::Duration};

use futures_util::FutureExt;
use tokio::time::{Instant, sleep};
use tracing::{Instrument, debug_span};
use turnhouse_gate::{ToolPermit, ToolScope};
use turnhouse_host::{HostError, jittered_pause};
use turnhouse_protocol::{ErrorCode, EventKind, Usage, extension::ToolOutput};
use turnhouse_workspace::{Consent, Ran, Target};

use super::{
    call::{ParentCall, PendingCall},
    health::CallOutcome,
    output,
};
use crate::{
    halt::Halt,
    tool::{Call, Definition, Delegation, Input, Outcome, Registered, Reservation},
};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Runs the call, and again after a breakdown that may pass, if that can do no harm. Each try has
/// its own permit.
pub(super) async fn run(
    call: &PendingCall<'_>,
    registered: &Registered,
    input: &Input,
    target: &Target,
    decided_by: &str,
) -> Result<Ran, Halt> {
    let tool = &registered.definition;
    let services = call.services();
    let mut retries = 0;
    loop {
        let reserved = call.guard(registered.tool.reserve(call.scope()));
        let reservation = match reserved.instrument(debug_span!("reserve")).await? {
            Ok(reservation) => reservation,
            Err(error) => return unavailable(call, error, retries).await.map(Ran::Done),
        };
        call.turn().meter.check_totals()?;
        let scope = ToolScope {
            tool: tool.runtime_name.clone(),
            subject: target.subject.clone(),
            is_read_only: tool.spec.read_only,
            was_explicit: target.consent == Consent::Always,
        };
        let permit = call.permit(decided_by, scope).await?;
        call.has_run.store(true, Ordering::Relaxed);

        let began = Instant::now();
        let (mut output, health, pause) =
            match run_once(call, tool, input, reservation, permit).await? {
                Outcome::Redirected(real) => return Ok(Ran::Redirected(real)),
                Outcome::Stopped(partial, halt) => {
                    keep_partial(call, partial).await;
                    return Err(halt);
                }
                Outcome::Answered(output) if output.is_error => {
                    (output, CallOutcome::ErrorResult, None)
                }
                Outcome::Answered(output) => (output, CallOutcome::Success, None),
                Outcome::Broken(output) => (output, CallOutcome::Breakdown, None),
                Outcome::CutShort(output) => (output, CallOutcome::CutShort, None),
                Outcome::Transient(output, asked) => {
                    let own = || jittered_pause(FIRST_PAUSE, LONGEST_PAUSE, retries);
                    (output, CallOutcome::Breakdown, Some(asked.unwrap_or_else(own)))
                }
                Outcome::Fatal(output, error) => {
                    let _ = call.round.failure.set(error);
                    (output, CallOutcome::ErrorResult, None)
                }
            };
        let config = services.config.load_full();
        services.health.note(&tool.runtime_name, health, began.elapsed(), config.breaker);
        count_usage(call, &mut output);

        let may_retry = call.is_repeatable(tool)
            && retries < config.retries
            && services.health.open_for(&tool.runtime_name).is_none();
        let Some(pause) = pause.filter(|pause| may_retry && *pause <= LONGEST_PAUSE) else {
            return Ok(Ran::Done(output));
        };
        retries += 1;
        call.progress()(format!("it failed; trying again in {} ms", pause.as_millis()));
        call.guard(sleep(pause)).await?;
    }
}

/// Stores what a call had written when its turn was stopped. There is no time left to show it to a
/// guard, so if there is one it is not kept.
async fn keep_partial(call: &PendingCall<'_>, partial: ToolOutput) {
    let turn = call.turn();
    if call.parent.is_none() && !turn.has_output_guard() {
        let partial = output::bound(partial, call.max_output_bytes, &turn.workspace).await;
        turn.recorder.record(EventKind::tool_finished(&call.id, partial));
    }
}

/// The result of a call whose tool could not be got ready.
async fn unavailable(
    call: &PendingCall<'_>,
    error: HostError,
    retries: u32,
) -> Result<ToolOutput, Halt> {
    use ErrorCode::{AuditUnavailable, Interrupted, TrustUnreadable};
    match error.code() {
        // No other call could do better.
        TrustUnreadable | AuditUnavailable | Interrupted => Err(error.into()),
        _ if retries == 0 => {
            call.refuse("unavailable", format!("The call did not run: {error}.")).await
        }
        _ => {
            Ok(ToolOutput::error(format!("The call failed, and could not be made again: {error}.")))
        }
    }
}

async fn run_once(
    call: &PendingCall<'_>,
    tool: &Definition,
    input: &Input,
    reservation: Reservation<'_>,
    permit: ToolPermit,
) -> Result<Outcome, Halt> {
    let held = call.scope().held.iter().cloned().chain(reservation.held).collect();
    let parent = ParentCall { call, tool, held, ended: call.stop.child_token() };
    let own_timeout = tool.spec.timeout_ms.map_or(Duration::MAX, Duration::from_millis);
    let running = Call {
        turn: call.turn(),
        id: &call.id,
        parent_id: call.parent_id(),
        trace: call.trace.get().unwrap_or(&call.turn().trace),
        input,
        stop: &call.stop,
        timeout: own_timeout.min(call.turn().spec.budget.tool_timeout),
        longest_timeout: own_timeout.min(call.turn().spec.budget.longest_tool_timeout),
        grace: call.services().config.load().grace,
        max_output_bytes: call.max_output_bytes,
        held: &parent.held,
        progress: call.progress(),
        tree: call.tree,
        nesting: &parent,
        petitioner: call,
        is_nested: call.parent.is_some(),
    };
    let _pause = (tool.delegation == Delegation::ToTurns).then(|| call.tree.clock.pause());
    let ran = AssertUnwindSafe((reservation.run)(permit, &running)).catch_unwind();
    let panicked = |_| Ok(Outcome::Broken(ToolOutput::error("The tool failed unexpectedly.")));
    ran.instrument(debug_span!("run")).await.unwrap_or_else(panicked)
}

/// Stores the tokens that the tool says it spent, and takes them out of its output. So they count
/// once, whether a hook withholds that output or a calling tool passes it on.
fn count_usage(call: &PendingCall<'_>, output: &mut ToolOutput) {
    let reported = output.usage.take().filter(|usage| *usage != Usage::default());
    let Some(usage) = reported else { return };
    let turn = call.turn();
    turn.recorder.record(EventKind::tool_usage(&call.id, usage));
    // The call has run, so it gets its result. If this passes a limit, the next call is refused.
    let _ = turn.meter.add_usage(Some(usage), None);
}
