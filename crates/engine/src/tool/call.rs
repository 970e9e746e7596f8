//! What a running tool is given, and what it gives back.

use std::{sync::Arc, time::Duration};

use futures_util::future::{BoxFuture, join};
use serde_json::{Map, Value};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use turnhouse_host::HeldSlot;
use turnhouse_protocol::{
    Block, Content, TurnError,
    extension::{AskUser, ToolOutput, ToolSpec, UserAnswer},
};
use turnhouse_telemetry::Parent;
use turnhouse_workspace::{Target, session::Question};

use super::tree::CallTree;
use crate::{halt::Halt, ids::CallId, running::RunningTurn};

pub type Input = Map<String, Value>;

/// One approved call.
pub struct Call<'a> {
    pub turn: &'a RunningTurn,
    pub id: &'a CallId,
    /// The call that made this one, or that started the turn which did.
    pub parent_id: Option<&'a CallId>,
    /// Its span.
    pub trace: &'a Parent,
    /// Whether a tool made it, and not the model.
    pub is_nested: bool,
    pub input: &'a Input,
    /// Withdraws this call, while the turn goes on. `guard` and `within_time` watch it.
    pub stop: &'a CancellationToken,
    /// The shorter of the tool's own limit and the session's.
    pub timeout: Duration,
    /// The most that its input may ask for in place of that.
    pub longest_timeout: Duration,
    /// How long it has to clean up once it is stopped.
    pub grace: Duration,
    /// A longer result is cut. A tool that can stop at a sensible place should do so itself.
    pub max_output_bytes: usize,
    /// The sidecars' slots that it and the calls above it hold.
    pub held: &'a [HeldSlot],
    /// Tells clients how the call is getting on. It never waits.
    pub progress: Arc<dyn Fn(String) + Send + Sync>,
    /// What it shares with every call beneath the same call of the model's.
    pub tree: &'a CallTree,
    pub nesting: &'a dyn Nesting,
    pub petitioner: &'a dyn Petitioner,
}

impl Call<'_> {
    /// Waits for `work`, and drops it if the call or its turn is stopped first.
    pub async fn guard<T>(&self, work: impl Future<Output = T>) -> Result<T, Halt> {
        self.turn.stop.guard_part(self.stop, work).await
    }

    /// As `guard`, but gives None if the call's time runs out first.
    pub async fn within_time<T>(&self, work: impl Future<Output = T>) -> Result<Option<T>, Halt> {
        self.within(self.timeout, work).await
    }

    /// As `within_time`, with another limit.
    pub async fn within<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = T>,
    ) -> Result<Option<T>, Halt> {
        self.guard(self.tree.clock.within(limit, work)).await
    }

    /// As `within_time`, while `nested` runs the calls that the work makes. When the work ends, those
    /// that are left are stopped and waited for, so none outlives it.
    pub async fn with_nested<T>(
        &self,
        work: impl Future<Output = T>,
        nested: BoxFuture<'_, ()>,
    ) -> Result<Option<T>, Halt> {
        let work = async {
            let done = self.within_time(work).await;
            self.nesting.end();
            done
        };
        join(work, nested).await.0
    }

    /// The result of a call that was stopped after `limit`, with what it had written by then.
    pub fn timed_out(&self, partial: ToolOutput, limit: Duration) -> ToolOutput {
        let fix = if limit == self.turn.spec.budget.tool_timeout {
            " The user can raise tool_timeout_ms under [limits] in config.toml."
        } else {
            ""
        };
        turnhouse_workspace::timed_out(partial, limit, fix)
    }
}

/// How a call ended, if it did not halt the turn. The output is what the model is told.
pub enum Outcome {
    /// The tool did its job, even if the result is an error such as a failing test run.
    Answered(ToolOutput),
    /// The tool broke down. Trying again would not help, or would take as long again.
    Broken(ToolOutput),
    /// The tool broke down in a way that may pass, perhaps after this long.
    Transient(ToolOutput, Option<Duration>),
    /// It timed out sooner than it would in other sessions, which share its circuit breaker.
    CutShort(ToolOutput),
    /// No other call could do better, so the turn ends with this error once the round has.
    Fatal(ToolOutput, TurnError),
    /// It did not run, since its path now leads to a target that it has no permit for.
    Redirected(Target),
    /// Its turn was stopped, and this is what it had written by then.
    Stopped(ToolOutput, Halt),
}

/// How a running tool turns to the user. Tool time stands still until the answer has been given.
pub trait Petitioner: Sync {
    /// Asks a question of the tool's own. `withdrawn` resolves if the tool ends first.
    fn ask<'a>(
        &'a self,
        question: AskUser,
        withdrawn: BoxFuture<'a, ()>,
    ) -> BoxFuture<'a, Result<UserAnswer, Halt>>;

    /// Asks for a wider sandbox.
    fn ask_to_widen(&self, question: Question) -> BoxFuture<'_, Result<(), Halt>>;
}

/// How a running tool calls other tools. They take the dispatcher's one path, and leave nothing in
/// the history.
pub trait Nesting: Sync {
    /// The round's tools, less the calling one and those above it.
    fn callable(&self) -> Vec<&ToolSpec>;

    /// Gives the call its place in the schedule. It goes no further until it is run.
    fn enqueue(&self, request: NestedStart) -> Result<NestedCall<'_>, NotStarted>;

    /// Stops every nested call, and accepts no more.
    fn end(&self);
}

pub struct NestedStart {
    pub name: String,
    pub input: Input,
    pub timeout_ms: Option<u64>,
    /// Whether its wait in the schedule counts toward the timeout.
    pub counts_the_queue: bool,
    pub max_output_bytes: usize,
}

#[must_use]
pub struct NestedCall<'a> {
    pub id: CallId,
    pub stop: CancellationToken,
    pub(crate) work: BoxFuture<'a, ()>,
    pub(crate) result: oneshot::Receiver<ToolOutput>,
}

impl NestedCall<'_> {
    /// A cancel or a timeout is reported at once, but this ends only when the work has stopped.
    pub async fn run(self, report: impl FnOnce(ToolOutput)) {
        let Self { work, result, .. } = self;
        join(work, async { result.await.map(report).ok() }).await;
    }
}

#[derive(Debug, thiserror::Error)]
pub enum NotStarted {
    #[error("the calling tool has ended")]
    ParentEnded,
    #[error(
        "the limit of {0} nested calls is reached; the user can raise max_starts under [nested] in config.toml"
    )]
    TooMany(usize),
}

/// The content's attachments, with this as all of its text.
pub fn with_text(content: &Content, text: String) -> Content {
    let attachments = content.blocks().iter().filter(|block| block.as_text().is_none());
    match Vec::from_iter(attachments.cloned()) {
        none if none.is_empty() => text.into(),
        attachments => [vec![Block::text(text)], attachments].concat().into(),
    }
}
