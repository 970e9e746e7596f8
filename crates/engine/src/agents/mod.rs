//! Child agents: turns in sessions of their own, within the authority of the turn that starts them.

mod profile;
mod tool;

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use turnhouse_host::HeldSlot;
use turnhouse_protocol::{
    ChildEnding, ChildTurn, Content, ErrorCode, EventKind, ModelId, TurnError, TurnResult,
};
use turnhouse_tools::remote::Link;

pub use self::profile::Profile;
pub(crate) use self::tool::spec;
use crate::{Halt, Journal, OutputSchema, TurnSpec, budget::Total, stages::Part, turn::Turn};

/// `[agents]` in the config.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AgentLimits {
    max_depth: usize,
    /// In one turn of a client's, with all of their descendants.
    pub(crate) max_children: usize,
}

impl Default for AgentLimits {
    fn default() -> Self {
        Self { max_depth: 3, max_children: 64 }
    }
}

/// Where a turn's child sessions are made and kept.
pub trait Children: Send + Sync {
    /// The child gets no tool, approval or limit that `parent` lacks.
    fn start<'a>(
        &'a self,
        parent: &'a TurnSpec,
        child: Child,
        lineage: Lineage,
    ) -> BoxFuture<'a, Result<Running, Unborn>>;

    /// The result of the latest child's turn that had this key.
    fn earlier<'a>(&'a self, key: &'a str) -> BoxFuture<'a, Result<Option<TurnResult>, TurnError>>;
}

#[derive(Clone, Default)]
pub struct Child {
    pub prompt: Content,
    /// An earlier child's session, in place of a new one.
    pub resume: Option<String>,
    pub profile: Option<Profile>,
    /// These two win over the profile's.
    pub model: Option<ModelId>,
    pub effort: Option<String>,
    pub output_schema: Option<OutputSchema>,
    pub key: Option<String>,
    /// These two are for a stage of a task.
    pub(crate) part: Option<Part>,
    pub max_tool_calls: Option<u64>,
}

pub struct Running {
    pub turn: ChildTurn,
    pub cancel: CancellationToken,
    pub result: BoxFuture<'static, TurnResult>,
}

/// Why a child did not start.
#[derive(Debug, thiserror::Error)]
pub enum Unborn {
    #[error("the limit {0} = {1} is reached; the user can raise it under [agents] in config.toml")]
    Limit(&'static str, usize),
    #[error("`resume` takes the id of an agent that this session started")]
    NotAChild,
    #[error(transparent)]
    Failed(#[from] TurnError),
}

impl From<Unborn> for TurnError {
    fn from(unborn: Unborn) -> Self {
        match unborn {
            Unborn::Failed(error) => error,
            Unborn::Limit(..) => Self::new(ErrorCode::BudgetExceeded, unborn),
            Unborn::NotAChild => Self::new(ErrorCode::Storage, "its session has been deleted"),
        }
    }
}

/// A turn's place beneath the one that a client started.
#[derive(Clone)]
pub struct Lineage {
    pub(crate) family: Arc<Family>,
    depth: usize,
    pub(crate) parent_call_id: Option<String>,
    pub(crate) held: Vec<HeldSlot>,
    pub(crate) part: Option<Part>,
}

/// What a client's turn shares with all of its descendants.
pub(crate) struct Family {
    pub(crate) root_session_id: String,
    pub(crate) total: Arc<Mutex<Total>>,
    /// What the user has allowed for the whole of the root's session.
    pub(crate) allowed: watch::Sender<HashSet<String>>,
    pub(crate) link: Link,
    children: AtomicUsize,
}

impl Lineage {
    pub(crate) fn root(session_id: &str, allowed: HashSet<String>) -> Self {
        let family = Family {
            root_session_id: session_id.to_owned(),
            total: Arc::default(),
            allowed: watch::Sender::new(allowed),
            link: Link::default(),
            children: 0.into(),
        };
        Self { family: family.into(), depth: 0, parent_call_id: None, held: Vec::new(), part: None }
    }
}

/// The call that wants children, or the turn itself.
#[derive(Clone, Copy)]
pub(crate) struct Origin<'a> {
    pub(crate) call_id: Option<&'a str>,
    pub(crate) held: &'a [HeldSlot],
    pub(crate) stop: &'a CancellationToken,
}

impl<J: Journal> Turn<'_, J> {
    /// Returns when the child has ended, even if that is because it had to be canceled.
    pub(crate) async fn run_agent(
        &self,
        origin: Origin<'_>,
        child: Child,
        step: Option<&str>,
    ) -> Result<Result<TurnResult, Unborn>, Halt> {
        self.unless_stopped_or(origin.stop, async {}).await?;
        let Running { mut turn, cancel, mut result } = match self.start_agent(origin, child).await {
            Ok(running) => running,
            Err(unborn) => return Ok(Err(unborn)),
        };
        (turn.call_id, turn.step) = (origin.call_id.map(str::to_owned), step.map(str::to_owned));
        let _if_dropped = cancel.drop_guard_ref();
        let awaited = async {
            self.record([EventKind::ChildStarted(turn.clone())]).await?;
            self.unless_stopped_or(origin.stop, &mut result).await
        };
        let (result, halt) = match awaited.await {
            Ok(result) => (result, None),
            Err(halt) => {
                // It sees the daemon stop for itself, and ends as interrupted.
                if !self.engine.interrupt.is_cancelled() {
                    cancel.cancel();
                }
                (result.await, Some(halt))
            }
        };
        self.record([EventKind::ChildFinished(ChildEnding::new(turn, &result.ending))]).await?;
        halt.map_or(Ok(Ok(result)), Err)
    }

    async fn start_agent(&self, origin: Origin<'_>, child: Child) -> Result<Running, Unborn> {
        let (Lineage { family, depth, .. }, limits) =
            (&self.lineage, self.engine.policy.load().agents);
        // A stage is the turn's own work, and no agent that a model chose to start.
        let is_agent = child.part.is_none();
        if is_agent && *depth >= limits.max_depth {
            return Err(Unborn::Limit("max_depth", limits.max_depth));
        }
        if is_agent && family.children.fetch_add(1, Ordering::Relaxed) >= limits.max_children {
            return Err(Unborn::Limit("max_children", limits.max_children));
        }
        let lineage = Lineage {
            family: family.clone(),
            depth: depth + usize::from(is_agent),
            part: child.part.or(self.lineage.part),
            parent_call_id: origin.call_id.map(str::to_owned),
            held: origin.held.to_vec(),
        };
        self.spec.children.start(self.spec, child, lineage).await
    }
}
