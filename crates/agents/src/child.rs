//! What is asked of a child agent, and what can come of that.

use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;
use turnhouse_engine::{
    CallId, Lineage, RunningTurn, SessionId, TraceParent, schema::OutputSchema, tool::Call,
};
use turnhouse_host::HeldSlot;
use turnhouse_protocol::{ChildTurn, Content, ErrorCode, TurnError, TurnResult};
use turnhouse_settings::Settings;

/// Where child sessions are made and kept.
pub trait Children: Send + Sync {
    /// Queues the child's turn. It gets no tool, approval or limit that `parent` lacks.
    fn start<'a>(
        &'a self,
        parent: &'a RunningTurn,
        child: Child,
        lineage: Lineage,
    ) -> BoxFuture<'a, Result<RunningChild, SpawnError>>;

    /// The result of the latest turn with this key, among those of the session's children.
    fn earlier<'a>(
        &'a self,
        parent: &'a SessionId,
        key: &'a str,
    ) -> BoxFuture<'a, Result<Option<TurnResult>, TurnError>>;
}

/// A child's turn, as its parent asks for it.
#[derive(Clone, Default)]
pub struct Child {
    pub prompt: Content,
    /// An earlier child's session, to go on in. None starts a new one.
    pub resume: Option<SessionId>,
    /// What it asks for. It gets [`Settings::narrow`] of these.
    pub settings: Settings,
    pub output_schema: Option<OutputSchema>,
    /// Lets [`Children::earlier`] find this turn.
    pub key: Option<String>,
    /// The step of a workflow that it is.
    pub step: Option<String>,
    /// The stage of a task that it is.
    pub stage: Option<&'static str>,
}

pub struct RunningChild {
    pub turn: ChildTurn,
    pub cancel: CancellationToken,
    pub result: BoxFuture<'static, TurnResult>,
}

/// What wants a child: a tool call, or a turn itself.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub(crate) turn: &'a RunningTurn,
    pub(crate) call_id: Option<&'a CallId>,
    pub(crate) trace: &'a TraceParent,
    /// The sidecars' slots that are held while the child runs.
    pub(crate) held: &'a [HeldSlot],
    /// Cancels the child, while the turn goes on.
    pub(crate) stop: &'a CancellationToken,
}

impl<'a> Origin<'a> {
    pub fn of_call(call: &Call<'a>) -> Self {
        Self {
            turn: call.turn,
            call_id: Some(call.id),
            trace: call.trace,
            held: call.held,
            stop: call.stop,
        }
    }

    pub(crate) fn of_turn(turn: &'a RunningTurn, stop: &'a CancellationToken) -> Self {
        Self { turn, call_id: None, trace: &turn.trace, held: &[], stop }
    }
}

/// Why a child did not start.
#[derive(Debug, thiserror::Error)]
pub enum SpawnError {
    #[error("the limit {0} = {1} is reached; the user can raise it under [agents] in config.toml")]
    Limit(&'static str, usize),
    #[error("`resume` takes the id of an agent that this session started")]
    NotAChild,
    #[error(transparent)]
    Failed(#[from] TurnError),
}

impl From<SpawnError> for TurnError {
    fn from(error: SpawnError) -> Self {
        match error {
            SpawnError::Failed(error) => error,
            SpawnError::Limit(..) => Self::new(ErrorCode::BudgetExceeded, error),
            // Only a stage resumes a child without a model asking, and it had that child before.
            SpawnError::NotAChild => Self::new(ErrorCode::Storage, "its session has been deleted"),
        }
    }
}
