use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::json;
use turnhouse_gate::ToolPermit;
use turnhouse_host::{HeldSlot, HostError, Scope};
use turnhouse_protocol::extension::ToolSpec;
use turnhouse_workspace::{Preview, Target, Workspace};

use super::{
    call::{Call, Input, Outcome},
    footprint::Footprint,
};
use crate::{halt::Halt, ids::CallId, rules::Subject, running::RunningTurn};

/// The inner error says why the call would fail.
pub type Previewed = Result<Result<Preview, String>, Halt>;

/// What a tool does with a call. The dispatcher has checked the input against the tool's schema, and
/// asks these in order. Only what `reserve` gives may have effects, and that takes a permit.
///
/// One value serves every turn, so it keeps no state of any turn's.
pub trait Tool: Send + Sync {
    /// Why the call cannot run, if that is known before anyone is asked to approve it.
    fn refusal(&self, _input: &Input, _workspace: &Workspace) -> Option<String> {
        None
    }

    /// What the call touches, which decides what it may run beside.
    fn footprint(&self, _input: &Input, _workspace: &Workspace) -> Footprint {
        Footprint::Exclusive
    }

    /// What the call is approved for. None stands for its whole input.
    fn target(&self, _input: &Input, _workspace: &Workspace) -> Option<Target> {
        None
    }

    /// What the call would change, if the user is about to be asked.
    fn preview<'a>(
        &'a self,
        _input: &'a Input,
        _id: &'a CallId,
        _turn: &'a RunningTurn,
    ) -> BoxFuture<'a, Previewed> {
        Box::pin(async { Ok(Ok(Preview::default())) })
    }

    /// Waits for whatever the call needs, so that its permit is fresh when it runs.
    fn reserve<'a>(&'a self, scope: Scope<'a>)
    -> BoxFuture<'a, Result<Reservation<'a>, HostError>>;
}

type Run<'a> = dyn for<'c> FnOnce(ToolPermit, &'c Call<'c>) -> BoxFuture<'c, Result<Outcome, Halt>>
    + Send
    + 'a;

/// A call that has nothing left to wait for.
pub struct Reservation<'a> {
    /// The slot in a sidecar that it holds while its nested calls run.
    pub(crate) held: Option<HeldSlot>,
    pub(crate) run: Box<Run<'a>>,
}

impl<'a> Reservation<'a> {
    /// `run` has to end soon after the call is stopped or its time is up. The dispatcher never drops
    /// it, so that it can clean up.
    pub fn new(
        held: Option<HeldSlot>,
        run: impl for<'c> FnOnce(ToolPermit, &'c Call<'c>) -> BoxFuture<'c, Result<Outcome, Halt>>
        + Send
        + 'a,
    ) -> Self {
        Self { held, run: Box::new(run) }
    }
}

/// What is known of a tool without an input.
pub struct Definition {
    pub spec: ToolSpec,
    /// `ID:tool` for an extension's, and otherwise the name that the model sees.
    pub runtime_name: String,
    /// The id of the extension that has it. None for a built-in tool.
    pub extension: Option<String>,
    /// What that extension says of how to use its tools.
    pub instructions: Option<Arc<str>>,
    /// Whether the model is shown it only once a search has found it. It can be called all the same.
    pub is_deferred: bool,
    pub subject: Subject,
    pub delegation: Delegation,
    /// Whether `record_calls` in the config adds its calls to the workspace's memories.
    pub is_remembered: bool,
}

/// Whether a tool has others do its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delegation {
    Never,
    /// It may make nested calls, besides what it does itself.
    Sometimes,
    /// It acts only through nested calls, each of which is approved.
    ToCalls,
    /// It acts only through child turns, whose time does not count as tool time.
    ToTurns,
}

impl Definition {
    /// Whether it does nothing itself. Then `read_only` says nothing of what comes of a call.
    pub(crate) fn only_delegates(&self) -> bool {
        matches!(self.delegation, Delegation::ToCalls | Delegation::ToTurns)
    }

    /// Whether a call that may already have run can be made again.
    pub(crate) fn is_repeatable(&self) -> bool {
        !self.only_delegates() && (self.spec.read_only || self.spec.idempotent)
    }
}

pub(super) fn whole_input(input: &Input) -> Target {
    Target::of(json!(input).to_string())
}
