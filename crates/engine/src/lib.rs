//! The turn loop and the tool dispatcher. They know nothing of sockets, processes or SQL.

mod adapt;
mod agents;
mod attachments;
mod budget;
mod call;
mod context;
mod dispatch;
mod health;
mod history;
mod ledger;
mod library;
mod memory;
mod model;
mod offer;
mod prompt;
mod rejection;
mod retry;
mod rules;
mod schema;
mod stages;
mod turn;
mod workflow;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

pub use agents::{AgentLimits, Child, Children, Lineage, Profile, Running, Unborn};
use arc_swap::ArcSwap;
pub use budget::Budget;
pub use dispatch::NestedLimits;
pub use health::{Breaker, Health};
pub use history::History;
pub use ledger::{Halt, Ledger};
pub use library::{Library, LibraryError};
pub use offer::Offers;
pub use rejection::Rejections;
pub use rules::Rules;
pub use schema::{InvalidSchema, OutputSchema, compile as compile_schema};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use turnhouse_catalogue::Configured;
use turnhouse_gate::Gate;
use turnhouse_host::{Destination, Host};
use turnhouse_protocol::{
    Content, EventKind, ModelId, Sampling, TurnError,
    api::{Approval, Decision, Memory, Stages},
};
pub use workflow::{Workflow, WorkflowRun};

pub struct Engine {
    pub gate: Arc<Gate>,
    pub host: Arc<Host>,
    pub policy: ArcSwap<ToolPolicy>,
    pub health: Health,
    pub library: Library,
    pub offers: Offers,
    pub rejections: Rejections,
    /// Where child processes get their temporary folders.
    pub scratch: PathBuf,
    /// Ends every turn as `interrupted`.
    pub interrupt: CancellationToken,
}

/// How every session's tool calls are handled.
pub struct ToolPolicy {
    pub rules: Rules,
    pub retries: u32,
    pub breaker: Breaker,
    pub record_calls: bool,
    /// How long a call that is stopped has to clean up.
    pub grace: Duration,
    pub nested: NestedLimits,
    pub code: turnhouse_tools::code::Limits,
    pub agents: AgentLimits,
}

/// Everything that is decided about a turn before it starts.
pub struct TurnSpec {
    pub session_id: String,
    pub turn_id: String,
    pub task: Task,
    pub model: Model,
    /// Tried in order when a call fails for good.
    pub fallbacks: Vec<Model>,
    /// Proposes a corrected input for a tool call that failed.
    pub reflection: Option<Model>,
    pub workspace: turnhouse_tools::Settings,
    pub system: Option<String>,
    pub sampling: Sampling,
    pub effort: Option<String>,
    pub output_schema: Option<OutputSchema>,
    /// The only tools on offer; all of them if none.
    pub tools: Option<Vec<String>>,
    pub approval: Approval,
    pub budget: Budget,
    pub cancel: CancellationToken,
    /// The name of the profile that its session began with.
    pub profile: Option<String>,
    /// None for a turn that a client started.
    pub lineage: Option<Lineage>,
    pub children: Box<dyn Children>,
}

pub enum Task {
    Answer(Content),
    /// Summarise the whole history.
    Compact,
    Workflow(WorkflowRun),
    /// With the models that the stages name.
    Staged(Content, Box<Stages>, Vec<Model>),
}

pub struct Model {
    pub id: ModelId,
    pub destination: Destination,
    pub configured: Configured,
    /// The provider's own limits on silence, in place of the turn's.
    pub first_token: Option<Duration>,
    pub idle: Option<Duration>,
}

/// A turn's session: where its events go, and what reaches it from clients.
pub trait Journal: Clone + Send + Sync + 'static {
    /// The session's messages so far.
    fn history(&self) -> impl Future<Output = Result<History, TurnError>> + Send;

    /// Stores all of the events or none, and only then shows them.
    fn record(&self, events: &[EventKind]) -> impl Future<Output = Result<(), TurnError>> + Send;

    /// Shows a live-only event. It never waits.
    fn show(&self, event: EventKind);

    /// Takes the prompts that clients have steered the turn with. If there are none and `is_ending`,
    /// no more are accepted.
    fn steering(&self, is_ending: bool) -> impl Future<Output = Vec<Content>> + Send;

    /// Where the answer to this request will come. None if there is nobody to ask.
    fn await_answer(&self, approval_id: &str) -> Option<oneshot::Receiver<Answer>>;

    /// Keeps the workspace's newest `keep` memories of this kind.
    fn remember(
        &self,
        workspace: &Path,
        kind: &'static str,
        text: String,
        keep: usize,
    ) -> impl Future<Output = Result<(), TurnError>> + Send;

    fn recall(
        &self,
        workspace: &Path,
        query: &str,
        count: usize,
    ) -> impl Future<Output = Result<Vec<Memory>, TurnError>> + Send;
}

pub struct Answer {
    pub decision: Decision,
    /// Names the client, for the audit log.
    pub by: String,
}
