//! Permits: proof that the gate has allowed one operation and recorded it.
//!
//! Each permit names its operation. Whoever carries an operation out checks the permit against what
//! it is about to do, so a permit for one sidecar opens no other.

use std::{fmt, time::Instant};

use turnhouse_home::text::is_plain_word;
use turnhouse_protocol::{Cost, ErrorCode, ModelId, Usage, extension::HookKind};

use crate::{
    audit::{
        log::{Log, ReservedRecord},
        provider_call::{Intent, IntentOutcome, Loss, OutcomeKind},
        record::Record,
    },
    budget::{Charge, Reservation},
    trust::{access::Sandbox, file::Grant},
};

/// What a permit allows: one action, on one plugin.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Operation {
    plugin: String,
    action: Action,
}

/// What a sidecar can be made to do with a permit.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Starting a process in this sandbox, or unconfined if there is none.
    Spawn { sandbox: Option<Sandbox> },
    /// Calling a model.
    Call { provider: String, model: String },
    /// Asking a provider about its models.
    Listing { provider: String },
    /// Showing a hook an event.
    Hook(HookKind),
    /// Running a command for the user.
    Command,
}

/// A permit was presented for another operation than the one that it names.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("a permit to {allowed} was used to {attempted}; this is a bug in Turnhouse")]
pub struct PermitMismatch {
    allowed: String,
    attempted: String,
}

impl PermitMismatch {
    /// A [`ToolPermit`](crate::ToolPermit) for the tool `allowed` was presented to `attempted`.
    pub(crate) fn of_tools(allowed: &str, attempted: &str) -> Self {
        let describe = |tool| format!("call the tool {tool}");
        Self { allowed: describe(allowed), attempted: describe(attempted) }
    }
}

impl Operation {
    pub(crate) fn new(plugin: &str, action: Action) -> Self {
        Self { plugin: plugin.to_owned(), action }
    }

    fn call(plugin: &str, provider: &str, model: &str) -> Self {
        Self::new(plugin, Action::Call { provider: provider.to_owned(), model: model.to_owned() })
    }

    fn check(self, attempted: Self) -> Result<(), PermitMismatch> {
        if self == attempted {
            Ok(())
        } else {
            Err(PermitMismatch { allowed: self.to_string(), attempted: attempted.to_string() })
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plugin = &self.plugin;
        match &self.action {
            Action::Spawn { sandbox: Some(_) } => write!(f, "start {plugin} in a sandbox"),
            Action::Spawn { sandbox: None } => write!(f, "start {plugin} with no sandbox"),
            Action::Call { provider, model } => write!(f, "call {plugin}:{provider}:{model}"),
            Action::Listing { provider } => write!(f, "list the models of {plugin}:{provider}"),
            Action::Hook(kind) => write!(f, "call the {kind} hook of {plugin}"),
            Action::Command => write!(f, "run a command of {plugin}"),
        }
    }
}

/// Proof that trust was checked for one provider call, and that its intent is on disk.
///
/// End it with [`succeed`](Self::succeed), [`discard`](Self::discard) or [`fail`](Self::fail). Those
/// queue the outcome for the caller's next commit. If it is dropped instead, it records the call as
/// canceled.
#[must_use]
pub struct CallPermit {
    /// Boxed, since each future that a permit is passed through keeps room for it until the call ends.
    call: Box<Intent>,
    admitted: Instant,
    first_event_ms: Option<u64>,
    request_id: Option<String>,
    reply_bytes: u64,
    /// The outcome's place in the log's queue, reserved so that `Drop` need not wait for one.
    outcome: Option<ReservedRecord>,
    reservation: Option<Reservation>,
    log: Log,
}

impl CallPermit {
    pub(crate) fn new(
        call: Intent,
        outcome: ReservedRecord,
        reservation: Option<Reservation>,
        log: Log,
    ) -> Self {
        Self {
            call: call.into(),
            admitted: Instant::now(),
            first_event_ms: None,
            request_id: None,
            reply_bytes: 0,
            outcome: Some(outcome),
            reservation,
            log,
        }
    }

    /// The call that this permit is for.
    pub fn call(&self) -> &Intent {
        &self.call
    }

    /// Checks that this permit is for a call to `model`.
    pub fn check(&self, model: &ModelId) -> Result<(), PermitMismatch> {
        let allowed =
            Operation::call(&self.call.plugin_id, &self.call.provider_id, &self.call.model_id);
        allowed.check(Operation::call(model.plugin(), model.provider(), model.model()))
    }

    /// Notes when the reply began, for the outcome's `first_event_ms`.
    pub fn saw_first_event(&mut self, at: Instant) {
        self.first_event_ms = Some(self.milliseconds_until(at));
    }

    /// Notes the reply's size, which budgets go by if the provider reports no usage.
    pub fn saw_reply_bytes(&mut self, bytes: usize) {
        self.reply_bytes = bytes as u64;
    }

    /// Notes the provider's own id for the request. Anything that could be more than an id is left out.
    pub fn saw_request_id(&mut self, id: String) {
        self.request_id = is_plain_word(&id, 128, "-_.:=").then_some(id);
    }

    /// Notes the fields that the provider could not honour. The outcome has them, since they were
    /// not known in time for the intent.
    pub fn saw_losses(&mut self, fields: &[String]) {
        Loss::add_fields(&mut self.call.losses, fields);
    }

    /// Records that the provider replied.
    pub fn succeed(self, tools_requested: usize, usage: Option<Usage>, cost: Option<Cost>) {
        let ok = IntentOutcome::new(OutcomeKind::Ok, None);
        self.finish(IntentOutcome { tools_requested, usage, cost, ..ok });
    }

    /// Records that the provider replied, and will charge for it, but the reply cannot be used.
    pub fn discard(self, code: ErrorCode, usage: Option<Usage>, cost: Option<Cost>) {
        self.finish(IntentOutcome {
            usage,
            cost,
            ..IntentOutcome::new(OutcomeKind::Error, Some(code))
        });
    }

    /// Records that the call ended with no reply.
    pub fn fail(self, code: ErrorCode) {
        self.finish(IntentOutcome::new(OutcomeKind::Error, Some(code)));
    }

    /// Ends a call that was never made, and so takes nothing of a budget.
    pub(crate) fn withdraw(mut self, code: ErrorCode) {
        let charged = self.reservation.take().map(|_| Charge::default());
        self.finish(IntentOutcome {
            charged,
            ..IntentOutcome::new(OutcomeKind::Error, Some(code))
        });
    }

    fn finish(mut self, outcome: IntentOutcome) {
        if let Some(reserved) = self.outcome.take() {
            // The call has happened either way. The log keeps the record until it can be written.
            drop(reserved.queue(self.conclude(outcome)));
        }
    }

    /// Settles with the budgets, and gives the outcome's record.
    fn conclude(&mut self, outcome: IntentOutcome) -> Record {
        let duration_ms = self.milliseconds_until(Instant::now());
        let mut outcome = IntentOutcome {
            duration_ms,
            first_event_ms: self.first_event_ms,
            request_id: self.request_id.clone(),
            ..outcome
        };
        if let Some(reservation) = self.reservation.take() {
            outcome.charged = Some(reservation.settle(&outcome, self.reply_bytes));
        }
        Record::ProviderOutcome { call: self.call().clone(), outcome }
    }

    fn milliseconds_until(&self, at: Instant) -> u64 {
        at.duration_since(self.admitted).as_millis().try_into().unwrap_or(u64::MAX)
    }
}

impl Drop for CallPermit {
    fn drop(&mut self) {
        if let Some(reserved) = self.outcome.take() {
            let outcome = if self.log.is_closing() {
                IntentOutcome::interrupted()
            } else {
                IntentOutcome::new(OutcomeKind::Canceled, None)
            };
            drop(reserved.queue(self.conclude(outcome)));
            self.log.commit();
        }
    }
}

/// Proof that an extension's files match its grant. [`Gate::admit_spawn`](crate::Gate::admit_spawn)
/// exchanges it for a permit.
pub struct Cleared {
    pub(crate) id: String,
    pub(crate) grant: Option<Grant>,
}

impl Cleared {
    /// The grant that it was checked against, or `None` for a bundled sidecar.
    pub fn grant(&self) -> Option<&Grant> {
        self.grant.as_ref()
    }
}

/// Proof that one extension may be started in one sandbox, and that the start is on record.
#[must_use]
pub struct SpawnPermit {
    allowed: Operation,
    grant: Option<Grant>,
}

impl SpawnPermit {
    pub(crate) fn new(cleared: Cleared, sandbox: Option<Sandbox>) -> Self {
        let allowed = Operation::new(&cleared.id, Action::Spawn { sandbox });
        Self { allowed, grant: cleared.grant }
    }

    /// Spends the permit on starting `plugin` in `sandbox`. Returns the grant that the process runs
    /// under, or `None` for a bundled sidecar.
    pub fn redeem(
        self,
        plugin: &str,
        sandbox: Option<Sandbox>,
    ) -> Result<Option<Grant>, PermitMismatch> {
        self.allowed.check(Operation::new(plugin, Action::Spawn { sandbox }))?;
        Ok(self.grant)
    }
}

/// Proof that one sidecar may be sent one request, and that the request is on record. It is for a
/// hook's event, a command, or a listing of models.
#[must_use]
pub struct RequestPermit {
    allowed: Operation,
}

impl RequestPermit {
    pub(crate) fn new(allowed: Operation) -> Self {
        Self { allowed }
    }

    /// Spends the permit on sending `plugin` this request.
    pub fn redeem(self, plugin: &str, action: Action) -> Result<(), PermitMismatch> {
        self.allowed.check(Operation::new(plugin, action))
    }
}
