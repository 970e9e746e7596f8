use std::time::Instant;

use turnhouse_protocol::{Cost, ErrorCode, Usage};

use crate::{
    audit::{Call, Outcome, OutcomeKind, Promise, Record},
    trust::Grant,
};

/// Proof that trust was checked and the intent is on disk.
/// Dropped without `finish`, it records the call as canceled.
#[must_use]
pub struct CallPermit {
    call: Call,
    admitted: Instant,
    first_event_ms: Option<u64>,
    outcome: Option<Promise>,
}

impl CallPermit {
    pub(crate) fn new(call: Call, outcome: Promise) -> Self {
        Self { call, admitted: Instant::now(), first_event_ms: None, outcome: Some(outcome) }
    }

    /// The call that this permit is for.
    pub fn call(&self) -> &Call {
        &self.call
    }

    pub fn saw_first_event(&mut self, at: Instant) {
        self.first_event_ms = Some(self.milliseconds_until(at));
    }

    pub async fn succeed(self, tools_requested: usize, usage: Option<Usage>, cost: Option<Cost>) {
        let ok = Outcome::new(OutcomeKind::Ok, None);
        self.finish(Outcome { tools_requested, usage, cost, ..ok }).await;
    }

    /// The provider replied, and will charge for that, but the reply cannot be used.
    pub async fn discard(self, code: ErrorCode, usage: Option<Usage>, cost: Option<Cost>) {
        self.finish(Outcome { usage, cost, ..Outcome::new(OutcomeKind::Error, Some(code)) }).await;
    }

    pub async fn fail(self, code: ErrorCode) {
        self.finish(Outcome::new(OutcomeKind::Error, Some(code))).await;
    }

    async fn finish(mut self, outcome: Outcome) {
        if let Some(promise) = self.outcome.take() {
            // The call has happened either way. The log keeps the record until it can be written.
            let _ = promise.keep(self.record(outcome)).await;
        }
    }

    fn record(&self, outcome: Outcome) -> Record {
        let duration_ms = self.milliseconds_until(Instant::now());
        let outcome = Outcome { duration_ms, first_event_ms: self.first_event_ms, ..outcome };
        Record::ProviderOutcome { call: self.call.clone(), outcome }
    }

    fn milliseconds_until(&self, at: Instant) -> u64 {
        at.duration_since(self.admitted).as_millis().try_into().unwrap_or(u64::MAX)
    }
}

impl Drop for CallPermit {
    fn drop(&mut self) {
        if let Some(promise) = self.outcome.take() {
            let outcome = if promise.log_is_closing() {
                Outcome::interrupted()
            } else {
                Outcome::new(OutcomeKind::Canceled, None)
            };
            drop(promise.keep(self.record(outcome)));
        }
    }
}

/// Proof that an extension's files match its grant.
pub struct Cleared {
    pub(crate) id: String,
    pub(crate) grant: Option<Grant>,
}

impl Cleared {
    /// None for a bundled sidecar.
    pub fn grant(&self) -> Option<&Grant> {
        self.grant.as_ref()
    }
}

/// Proof that an extension is cleared, and that its start is on record.
#[must_use]
pub struct SpawnPermit(pub(crate) Cleared);

impl SpawnPermit {
    pub fn into_grant(self) -> Option<Grant> {
        self.0.grant
    }
}

/// Proof that a sidecar may be sent a hook's event, a command or a request for its models, and
/// that the sending is on record.
#[must_use]
pub struct RequestPermit(pub(crate) ());
