use std::sync::{Arc, atomic::AtomicUsize};

use arc_swap::ArcSwap;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use turnhouse_agents::{Agents, Index, Library, ShelfEntry};
use turnhouse_engine::{
    CallId, Halt, RunningTurn,
    tool::{Call, Delegation, Footprint, Outcome, Previewed, Subject},
};
use turnhouse_gate::ToolPermit;
use turnhouse_home::Home;
use turnhouse_host::Host;
use turnhouse_protocol::extension::ToolSpec;
use turnhouse_store::Store;
use turnhouse_workspace::{Preview, Restrictions, Target, Workspace};

use crate::script::{ScriptLimits, ScriptPlaces};

/// One of Turnhouse's own tools. The type is the tool's input: its fields make the schema, and
/// their doc comments are what the model reads. `remember.rs` is a small example.
///
/// The defaults are the careful ones: a call needs approval, and runs alone.
pub(crate) trait BuiltIn: DeserializeOwned + JsonSchema + Send + 'static {
    /// It has no underscore, which marks an extension's tool. Only `tool_search` is an exception.
    const NAME: &'static str;
    /// For the model.
    const DESCRIPTION: &'static str;
    /// A read-only tool runs without approval.
    const IS_READ_ONLY: bool = false;
    const SUBJECT: Subject = Subject::Text;
    const DELEGATION: Delegation = Delegation::Never;
    /// Whether a stage that only inspects, such as a review, has it.
    const INSPECTS: bool = Self::IS_READ_ONLY && matches!(Self::DELEGATION, Delegation::Never);
    /// Whether a turn that only plans has it. It must then be unable to change anything.
    const PLANS: bool = Self::INSPECTS;
    /// Whether `record_calls` in the config adds its calls to the workspace's memories.
    const IS_REMEMBERED: bool = true;

    /// Fits the spec to a turn. None leaves the tool out.
    fn offer(spec: ToolSpec, _listing: &Listing<'_>) -> Option<ToolSpec> {
        Some(spec)
    }

    /// Why the call cannot run, if that is known before anyone is asked to approve it.
    fn refusal(self, _workspace: &Workspace) -> Option<String> {
        None
    }

    /// What the call touches, which decides what it may run beside.
    fn footprint(self, _workspace: &Workspace) -> Footprint {
        Footprint::Exclusive
    }

    /// What the call is approved for. None stands for its whole input.
    fn target(self, _workspace: &Workspace) -> Option<Target> {
        None
    }

    /// What the call would change, if the user is about to be asked.
    fn preview(self, _id: &CallId, _turn: &RunningTurn) -> impl Future<Output = Previewed> + Send {
        async { Ok(Ok(Preview::default())) }
    }

    /// Runs a call that has been approved. An error that the model should hear of is an
    /// `Outcome::Answered` with `ToolOutput::error`; a `Halt` ends the turn. Wrap any long wait in
    /// `call.within_time`, so that a cancel or a timeout ends it.
    fn run(
        self,
        permit: ToolPermit,
        call: &Call<'_>,
        services: &ToolServices,
    ) -> impl Future<Output = Result<Outcome, Halt>> + Send;
}

/// What built-in tools use besides their turn.
pub struct ToolServices {
    pub home: Home,
    pub host: Arc<Host>,
    /// Extensions' tools are deferred if their definitions have more tokens than this.
    pub max_offered_tokens: AtomicUsize,
    pub store: Store,
    pub agents: Arc<Agents>,
    pub library: Library,
    pub script_limits: ArcSwap<ScriptLimits>,
    pub script_places: ScriptPlaces,
}

/// What a tool's spec may depend on.
pub(crate) struct Listing<'a> {
    pub(crate) restrictions: &'a Restrictions,
    /// What commands may reach, in words for the model.
    pub(crate) reach: &'a str,
    /// The user's profiles and workflows.
    pub(crate) index: &'a Index,
    pub(crate) skills: &'a [ShelfEntry],
    /// The extension of each tool that is deferred.
    pub(crate) deferred: &'a [&'a str],
    /// The built-in tools before this one, and then those of extensions' that are not deferred.
    pub(crate) others: Vec<&'a ToolSpec>,
}
