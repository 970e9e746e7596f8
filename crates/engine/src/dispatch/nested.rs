//! Calls that a running tool makes. Each is a future within its parent's, so it cannot outlive that.
//!
//! They go back to the top of `pipeline`, so a tool reaches them only through the [`Nesting`] trait.

use std::{future::poll_fn, pin::pin, sync::atomic::Ordering::Relaxed, time::Duration};

use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use tracing::Instrument;
use turnhouse_protocol::{
    EventKind, NestedProgress, Phase, ToolUse,
    extension::{ToolOutput, ToolSpec},
};

use super::{
    call::{ParentCall, PendingCall},
    pipeline,
};
use crate::{
    halt::Halt,
    ids::identifier,
    tool::{Delegation, NestedCall, NestedStart, Nesting, NotStarted},
};

const STACK_FOR_A_CALL: usize = 1024 * 1024;

impl Nesting for ParentCall<'_> {
    fn callable(&self) -> Vec<&ToolSpec> {
        let tools = self.call.round.tools.all().iter().map(|tool| &tool.definition);
        tools.filter(|tool| !self.is_within(tool)).map(|tool| &tool.spec).collect()
    }

    fn enqueue(&self, nested: NestedStart) -> Result<NestedCall<'_>, NotStarted> {
        let NestedStart { name, input, timeout_ms, counts_the_queue, max_output_bytes } = nested;
        let PendingCall { tree, round, .. } = self.call;
        if self.ended.is_cancelled() {
            return Err(NotStarted::ParentEnded);
        }
        if tree.started.load(Relaxed) >= tree.limits.max_starts {
            return Err(NotStarted::TooMany(tree.limits.max_starts));
        }
        tree.started.fetch_add(1, Relaxed);
        self.call.has_nested.store(true, Relaxed);

        let request =
            ToolUse::new(format!("nested_{}", uuid::Uuid::now_v7().simple()), name, input);
        show_phase(self, &request, Phase::Started);
        let id = request.id.as_str().into();
        let ticket = round.schedule.ticket(Some(self.call.ticket));
        let stop = self.ended.child_token();
        let (report, result) = oneshot::channel();
        let own_stop = stop.clone();
        let work = Box::pin(async move {
            let call = PendingCall::new(&request, &ticket, round, tree, max_output_bytes)
                .beneath(self, own_stop);
            let phase = run(&call, timeout_ms, counts_the_queue, report).await;
            tree.ended.fetch_add(1, Relaxed);
            show_phase(self, &request, phase);
        });
        Ok(NestedCall { id, stop, work, result })
    }

    fn end(&self) {
        self.ended.cancel();
    }
}

/// Reports the result once: at once for a cancel or a timeout. It returns, and so gives up the call's
/// place in the schedule, only when the work has stopped.
async fn run(
    call: &PendingCall<'_>,
    timeout_ms: Option<u64>,
    counts_the_queue: bool,
    report: oneshot::Sender<ToolOutput>,
) -> Phase {
    let tool = call.round.tools.find(&call.request.name);
    let uses_tool_time = tool.is_none_or(|tool| tool.definition.delegation != Delegation::ToTurns);
    // For a call that uses no tool time, a limit that is asked for can only mean real time.
    let real_time = timeout_ms.filter(|_| !uses_tool_time).map(Duration::from_millis);
    let limit = real_time.unwrap_or(call.tree.limits.timeout(timeout_ms));
    let late = pin!(async {
        if !counts_the_queue {
            call.ticket.started().await;
        }
        match real_time {
            Some(limit) => tokio::time::sleep(limit).await,
            None => call.tree.clock.elapse(limit).await,
        }
    });
    let cut_short = |how: &str| {
        let effects = if call.has_run.load(Relaxed) {
            "while it ran, so its effects may have happened"
        } else {
            "before it ran, so it had no effects"
        };
        ToolOutput::error(format!("The call {how} {effects}."))
    };

    let mut work = dispatch(call);
    let (output, is_over) = tokio::select! {
        biased;
        () = call.stop.cancelled() => (cut_short("was canceled"), false),
        done = &mut work => (done.unwrap_or_else(|| cut_short("was stopped with its turn")), true),
        () = late => (cut_short(&format!("timed out after {limit:?},")), false),
    };
    let phase = if output.is_error { Phase::Failed } else { Phase::Finished };
    call.stop.cancel();
    let _ = report.send(output);
    if !is_over {
        work.await;
    }
    phase
}

/// None if it was stopped. It is boxed, since a nested call may make calls too.
fn dispatch<'a>(call: &'a PendingCall<'a>) -> BoxFuture<'a, Option<ToolOutput>> {
    let turn = call.turn();
    let dispatched = async move {
        call.guard(call.ticket.front()).await?;
        if turn.meter.take_tool_calls(1) == 0 {
            return Err(turn.spec.budget.too_many_calls().into());
        }
        let output = pipeline::dispatch(call, None).await?;
        let limit = call.max_output_bytes;
        if output.is_error || output.content.text().len() <= limit {
            return Ok::<_, Halt>(output);
        }
        Ok(ToolOutput::error(format!(
            "The call ran, but its result is larger than the limit of {limit} bytes."
        )))
    };
    let mut dispatched = Box::pin(dispatched.instrument(call.span()));
    // A nested call is polled within its parent's poll, and no depth may overflow the stack.
    let polled = poll_fn(move |context| {
        stacker::maybe_grow(STACK_FOR_A_CALL, 4 * STACK_FOR_A_CALL, || {
            dispatched.as_mut().poll(context)
        })
    });
    Box::pin(async move { polled.await.map_err(|halt| turn.stop.propagate(&call.stop, halt)).ok() })
}

/// Clients see nested calls as the progress of the model's call that they are beneath.
fn show_phase(parent: &ParentCall<'_>, request: &ToolUse, phase: Phase) {
    let tree = parent.call.tree;
    let mut progress = NestedProgress::default();
    progress.call_id = request.id.clone();
    progress.parent_id = parent.call.id.to_string();
    progress.name = identifier(&request.name).to_owned();
    progress.phase = phase;
    progress.started = tree.started.load(Relaxed);
    progress.ended = tree.ended.load(Relaxed);
    let top = parent.ancestry().last().unwrap_or(parent);
    parent.call.turn().recorder.journal().show(EventKind::nested_progress(&top.call.id, progress));
}
