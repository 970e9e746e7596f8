//! Calls that a running tool makes. They take the dispatcher's path, and leave nothing in the
//! history. They are futures within their parent's, so it cannot finish before them.

mod handles;
mod script;
mod tree;

use std::{future::poll_fn, pin::pin, sync::atomic::Ordering, time::Duration};

use futures_util::future::{BoxFuture, join};
use tokio_util::sync::CancellationToken;
use turnhouse_host::HeldSlot;
use turnhouse_protocol::{EventKind, NestedProgress, Phase, ToolUse, extension::ToolOutput};

pub use self::tree::NestedLimits;
pub(super) use self::tree::Tree;
use super::{Dispatch, Input, identifier, schedule::Ticket};
use crate::{
    Halt, Journal,
    offer::{Kind, Tool},
    turn::Turn,
};

const STACK_FOR_A_CALL: usize = 1024 * 1024;

/// A running call, as its children see it.
pub(super) struct Parent<'a> {
    pub(super) on: &'a Dispatch<'a>,
    tool: &'a Tool,
    /// Its slot in a sidecar, and those of its ancestors.
    pub(super) held: Vec<HeldSlot>,
    /// Stops every child.
    ended: CancellationToken,
}

/// A call that has its place in the schedule.
struct Child<'a> {
    call: ToolUse,
    ticket: Ticket<'a>,
    stop: CancellationToken,
}

struct Terms {
    timeout_ms: Option<u64>,
    /// Whether the wait for its turn counts toward that.
    counts_the_queue: bool,
    max_bytes: usize,
}

#[derive(Debug, thiserror::Error)]
enum Unstarted {
    #[error("the calling tool has ended")]
    ParentEnded,
    #[error(
        "the limit of {0} nested calls is reached; the user can raise max_starts under [nested] in config.toml"
    )]
    Starts(usize),
}

impl<'a> Parent<'a> {
    /// Itself, and then each call above it.
    fn line(&self) -> impl Iterator<Item = &Parent<'a>> {
        std::iter::successors(Some(self), |parent| parent.on.parent)
    }

    pub(super) fn is_within(&self, tool: &Tool) -> bool {
        self.line().any(|parent| parent.tool.runtime_name == tool.runtime_name)
    }
}

impl<J: Journal> Turn<'_, J> {
    fn as_parent<'a>(
        &self,
        on: &'a Dispatch<'a>,
        tool: &'a Tool,
        slot: Option<HeldSlot>,
    ) -> Parent<'a> {
        let held = self.scope_of(on).held.iter().cloned().chain(slot).collect();
        Parent { on, tool, held, ended: on.stop.child_token() }
    }

    /// Runs a tool beside its children, and then stops those that are left and waits for them.
    /// None if its time ran out.
    async fn with_children<T>(
        &self,
        parent: &Parent<'_>,
        limit: Duration,
        work: impl Future<Output = T>,
        children: BoxFuture<'_, ()>,
    ) -> Result<Option<T>, Halt> {
        let work = async {
            let _ends = parent.ended.drop_guard_ref();
            self.unless_stopped_or(&parent.on.stop, parent.on.tree.clock.within(limit, work)).await
        };
        join(work, children).await.0
    }

    fn line_up<'a>(
        &self,
        parent: &Parent<'a>,
        name: String,
        input: Input,
    ) -> Result<Child<'a>, Unstarted> {
        let Dispatch { tree, round, ticket, has_children, .. } = parent.on;
        let limit = self.engine.policy.load().nested.max_starts;
        if parent.ended.is_cancelled() {
            return Err(Unstarted::ParentEnded);
        }
        if tree.started.load(Ordering::Relaxed) >= limit {
            return Err(Unstarted::Starts(limit));
        }
        tree.started.fetch_add(1, Ordering::Relaxed);
        has_children.store(true, Ordering::Relaxed);
        let call = ToolUse::new(format!("nested_{}", uuid::Uuid::now_v7().simple()), name, input);
        self.show_phase(parent, &call, Phase::Started);
        Ok(Child {
            call,
            ticket: round.schedule.ticket(Some(ticket)),
            stop: parent.ended.child_token(),
        })
    }

    /// Reports the result once. A cancel or a timeout is reported at once, but this ends, and gives
    /// up the call's place, only when the work has stopped.
    async fn run_child(
        &self,
        parent: &Parent<'_>,
        Child { call, ticket, stop }: Child<'_>,
        terms: Terms,
        report: impl FnOnce(ToolOutput),
    ) {
        let Dispatch { round, tree, .. } = parent.on;
        let on = Dispatch {
            parent: Some(parent),
            stop,
            ..Dispatch::new(&call, &ticket, round, tree, self.within_workspace(terms.max_bytes))
        };
        let mut work = self.dispatch_nested(&on);
        let is_agent = round
            .offer
            .find(&call.name)
            .is_some_and(|tool| matches!(tool.kind, Kind::Agent | Kind::Workflow));
        // An agent uses no tool time, so a limit that is asked for can only mean real time.
        let real_time = terms.timeout_ms.filter(|_| is_agent).map(Duration::from_millis);
        let limit = real_time.unwrap_or(self.engine.policy.load().nested.timeout(terms.timeout_ms));
        let late = pin!(async {
            if !terms.counts_the_queue {
                ticket.started().await;
            }
            match real_time {
                Some(limit) => tokio::time::sleep(limit).await,
                None => tree.clock.elapse(limit).await,
            }
        });
        let cut_short = |how: String| {
            let effects = if on.has_run.load(Ordering::Relaxed) {
                "while it ran, so its effects may have happened"
            } else {
                "before it ran, so it had no effects"
            };
            ToolOutput::error(format!("The call {how} {effects}."))
        };
        let (output, is_over) = tokio::select! {
            biased;
            () = on.stop.cancelled() => (cut_short("was canceled".into()), false),
            done = &mut work => (done.unwrap_or_else(|| cut_short("was stopped with its turn".into())), true),
            () = late => (cut_short(format!("timed out after {limit:?},")), false),
        };
        let phase = if output.is_error { Phase::Failed } else { Phase::Finished };
        on.stop.cancel();
        report(output);
        if !is_over {
            work.await;
        }
        tree.ended.fetch_add(1, Ordering::Relaxed);
        self.show_phase(parent, &call, phase);
    }

    /// None if it was stopped. It is boxed, since a child may be a parent too.
    fn dispatch_nested<'a>(&'a self, on: &'a Dispatch<'a>) -> BoxFuture<'a, Option<ToolOutput>> {
        let dispatched = async move {
            self.unless_stopped_or(&on.stop, on.ticket.front()).await?;
            self.spent.lock().nested_call(&self.spec.budget)?;
            let output = self.dispatch(on, None).await?;
            let limit = on.max_output_bytes;
            Ok::<_, Halt>(match output {
                output if output.is_error || output.content.text().len() <= limit => output,
                _ => ToolOutput::error(format!(
                    "The call ran, but its result is larger than the limit of {limit} bytes."
                )),
            })
        };
        let mut dispatched = Box::pin(dispatched);
        // A child is polled within its parent's poll, and no depth may overflow the daemon's stack.
        let polled = poll_fn(move |context| {
            stacker::maybe_grow(STACK_FOR_A_CALL, 4 * STACK_FOR_A_CALL, || {
                dispatched.as_mut().poll(context)
            })
        });
        Box::pin(async move { polled.await.map_err(|halt| self.halt_with(&on.stop, halt)).ok() })
    }

    fn show_phase(&self, parent: &Parent<'_>, call: &ToolUse, phase: Phase) {
        let (tree, mut progress) = (parent.on.tree, NestedProgress::default());
        (progress.call_id, progress.parent_id) = (call.id.clone(), parent.on.call.id.clone());
        (progress.name, progress.phase) = (identifier(&call.name), phase);
        progress.started = tree.started.load(Ordering::Relaxed);
        progress.ended = tree.ended.load(Ordering::Relaxed);
        let top = parent.line().last().unwrap_or(parent);
        self.journal.show(EventKind::nested_progress(&top.on.call.id, progress));
    }
}
