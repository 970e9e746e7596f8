//! A call on its way through the dispatcher, and what it shares with the others of its round.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use arc_swap::ArcSwap;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span, debug_span};
use turnhouse_gate::{
    Gate, ToolPermit, ToolScope,
    audit::{Decision, ToolRecord},
};
use turnhouse_host::{HeldSlot, Host, Scope};
use turnhouse_protocol::{EventKind, ToolUse, TurnError, extension::ToolOutput};
use turnhouse_telemetry::{self as telemetry, Parent};

use super::{
    config::ToolConfig,
    health::Health,
    schedule::{Schedule, Ticket},
};
use crate::{
    halt::Halt,
    ids::{CallId, identifier},
    ledger,
    model::ModelCaller,
    running::RunningTurn,
    tool::{CallTree, Definition, ToolSet},
};

/// No ticket has this number.
const NOBODY: usize = usize::MAX;

/// What the dispatcher is given to work with.
pub(crate) struct DispatchParts<'a> {
    pub(crate) turn: &'a RunningTurn,
    pub(crate) gate: &'a Gate,
    /// Runs the hooks.
    pub(crate) host: &'a Host,
    pub(crate) config: &'a ArcSwap<ToolConfig>,
    pub(crate) health: &'a Health,
    /// Calls the model that proposes corrected inputs, if there is one.
    pub(crate) reflection: Option<ModelCaller<'a>>,
}

/// The calls of one reply, and all the calls that they make.
pub(super) struct Round<'a> {
    pub(super) services: &'a DispatchParts<'a>,
    pub(super) tools: &'a ToolSet,
    pub(super) schedule: Schedule,
    /// Ends the turn once each call has its result.
    pub(super) failure: OnceLock<TurnError>,
    /// The ticket number of the earliest call that has asked to end the turn.
    terminated_by: AtomicUsize,
}

impl<'a> Round<'a> {
    pub(super) fn new(services: &'a DispatchParts<'a>, tools: &'a ToolSet) -> Self {
        let max_parallel = services.turn.spec.budget.max_parallel_tools;
        let schedule = Schedule::new(max_parallel, services.config.load().nested.max_active.get());
        Self { services, tools, schedule, failure: OnceLock::new(), terminated_by: NOBODY.into() }
    }

    pub(super) fn terminate(&self, by: &Ticket<'_>) {
        self.terminated_by.fetch_min(by.number(), Relaxed);
    }

    pub(super) fn is_terminated(&self) -> bool {
        self.terminated_by.load(Relaxed) != NOBODY
    }

    pub(super) fn was_terminated_before(&self, ticket: &Ticket<'_>) -> bool {
        self.terminated_by.load(Relaxed) < ticket.number()
    }
}

/// A running call, as its nested calls see it.
pub(super) struct ParentCall<'a> {
    pub(super) call: &'a PendingCall<'a>,
    pub(super) tool: &'a Definition,
    /// Its slot in a sidecar, and those of the calls above it.
    pub(super) held: Vec<HeldSlot>,
    /// Stops every nested call.
    pub(super) ended: CancellationToken,
}

impl<'a> ParentCall<'a> {
    /// Itself, and then each call above it.
    pub(super) fn ancestry(&self) -> impl Iterator<Item = &ParentCall<'a>> {
        std::iter::successors(Some(self), |parent| parent.call.parent)
    }

    /// Whether it, or a call above it, is a call of this tool.
    pub(super) fn is_within(&self, tool: &Definition) -> bool {
        self.ancestry().any(|parent| parent.tool.runtime_name == tool.runtime_name)
    }
}

/// A call that has no result yet.
pub(super) struct PendingCall<'a> {
    pub(super) id: CallId,
    /// As its caller wrote it, before any hook.
    pub(super) request: &'a ToolUse,
    pub(super) ticket: &'a Ticket<'a>,
    pub(super) round: &'a Round<'a>,
    pub(super) tree: &'a CallTree,
    pub(super) max_output_bytes: usize,
    /// None for a call of the model's.
    pub(super) parent: Option<&'a ParentCall<'a>>,
    /// Withdraws this call, while the turn goes on.
    pub(super) stop: CancellationToken,
    /// Its own span, once it has begun.
    pub(super) trace: OnceLock<Parent>,
    pub(super) has_run: AtomicBool,
    pub(super) has_nested: AtomicBool,
    /// Whether its `tool_started` is recorded. A call that is tried again has only one.
    is_announced: AtomicBool,
}

impl<'a> PendingCall<'a> {
    /// A call of the model's. The workspace may allow less than `max_output_bytes`.
    pub(super) fn new(
        request: &'a ToolUse,
        ticket: &'a Ticket<'a>,
        round: &'a Round<'a>,
        tree: &'a CallTree,
        max_output_bytes: usize,
    ) -> Self {
        let restrictions = round.services.turn.workspace.restrictions();
        let allowed_bytes = restrictions.and_then(|it| it.max_output_bytes).unwrap_or(usize::MAX);
        Self {
            id: request.id.as_str().into(),
            request,
            ticket,
            round,
            tree,
            max_output_bytes: max_output_bytes.min(allowed_bytes),
            parent: None,
            stop: CancellationToken::new(),
            trace: OnceLock::new(),
            has_run: false.into(),
            has_nested: false.into(),
            is_announced: false.into(),
        }
    }

    /// Makes it a nested call, which `stop` withdraws.
    pub(super) fn beneath(self, parent: &'a ParentCall<'a>, stop: CancellationToken) -> Self {
        Self { parent: Some(parent), stop, ..self }
    }

    pub(super) fn services(&self) -> &'a DispatchParts<'a> {
        self.round.services
    }

    pub(super) fn turn(&self) -> &'a RunningTurn {
        self.round.services.turn
    }

    pub(super) fn span(&self) -> Span {
        debug_span!("tool_call", name = identifier(&self.request.name), id = identifier(&self.id))
    }

    /// A name that is no tool's is the model's own text, and so is left out.
    pub(super) fn begin_trace(&self) -> telemetry::Span {
        let above = self.parent.and_then(|parent| parent.call.trace.get());
        let name = self.round.tools.find(&self.request.name).map_or("?", |tool| &tool.spec().name);
        let span = telemetry::Span::tool_call(
            above.unwrap_or(&self.turn().trace),
            name,
            identifier(&self.id),
        );
        self.trace.get_or_init(|| span.as_parent());
        span
    }

    pub(super) fn scope(&self) -> Scope<'a> {
        let scope = self.turn().scope();
        Scope { held: self.parent.map_or(scope.held, |parent| &parent.held), ..scope }
    }

    /// The call that made this one, or that started the turn which did.
    pub(super) fn parent_id(&self) -> Option<&'a CallId> {
        let nested = self.parent.map(|parent| &parent.call.id);
        nested.or(self.turn().lineage.parent_call_id.as_ref())
    }

    /// Waits for `work`, and drops it if this call or its turn is stopped first.
    pub(super) fn guard<T>(
        &self,
        work: impl Future<Output = T>,
    ) -> impl Future<Output = Result<T, Halt>> {
        self.turn().stop.guard_part(&self.stop, work)
    }

    /// What its nested calls did is not undone, so only a tool that says it is idempotent runs again
    /// after it has made some.
    pub(super) fn is_repeatable(&self, tool: &Definition) -> bool {
        tool.is_repeatable() && (tool.spec.idempotent || !self.has_nested.load(Relaxed))
    }

    /// What a nested call says of itself may hold its output, so that is not shown.
    pub(super) fn progress(&self) -> Arc<dyn Fn(String) + Send + Sync> {
        if self.parent.is_some() {
            return Arc::new(drop);
        }
        let journal = self.turn().recorder.journal().clone();
        let id = self.id.clone();
        Arc::new(move |message| journal.show(EventKind::tool_progress(&id, message)))
    }

    /// Puts on record that the call may run, and gives its permit.
    pub(super) async fn permit(&self, by: &str, scope: ToolScope) -> Result<ToolPermit, Halt> {
        let turn = self.turn();
        turn.stop.check_part(&self.stop)?;
        let is_first = self.announce();
        // The next call comes forward while this one waits for the disk, and shares its commit.
        self.ticket.start();
        let record = self.audit_record(Decision::Allow, by);
        let admitted = self.services().gate.admit_tool(record, scope, turn.scope().step);
        let permit = self.guard(admitted).instrument(debug_span!("audit")).await;
        let permit = permit.and_then(|admitted| Ok(admitted?));
        if permit.is_err() && is_first {
            // Its `tool_started` alone would leave its outcome unknown.
            turn.recorder.record(ledger::did_not_run(&self.id));
        }
        permit
    }

    /// Puts on record that the call may not run, and gives the result that says why.
    pub(super) async fn refuse(&self, by: &str, reason: String) -> Result<ToolOutput, Halt> {
        let record = self.audit_record(Decision::Deny, by);
        self.guard(self.services().gate.record_denial(record, self.scope().step)).await??;
        self.announce();
        Ok(ToolOutput::error(reason))
    }

    /// Records the call's `tool_started`, if it is to have one and has none yet. Gives whether it did.
    fn announce(&self) -> bool {
        let is_due = self.parent.is_none() && !self.is_announced.swap(true, Relaxed);
        if is_due {
            self.turn().recorder.record(EventKind::tool_started(&self.id, &self.request.name));
        }
        is_due
    }

    fn audit_record(&self, decision: Decision, by: &str) -> ToolRecord {
        let tool = self.round.tools.find(&self.request.name).map(|tool| &tool.definition);
        let of_extension = tool.filter(|tool| tool.extension.is_some());
        ToolRecord {
            call_id: identifier(&self.id).to_owned(),
            parent_id: self.parent_id().map(|id| identifier(id).to_owned()),
            session_id: self.turn().spec.session_id.to_string(),
            turn_id: self.turn().spec.turn_id.to_string(),
            name: identifier(&self.request.name).to_owned(),
            runtime_name: of_extension.map(|tool| tool.runtime_name.clone()),
            decision,
            decided_by: by.to_owned(),
        }
    }
}
