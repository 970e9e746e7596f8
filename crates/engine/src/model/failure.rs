//! Why a call to a model failed, and how long to wait before the next.

use std::time::Duration;

use turnhouse_host::{HostError, jittered_pause};
use turnhouse_protocol::{
    ErrorCode, TurnError,
    extension::{Blame, ErrorData, ErrorKind},
};

use crate::halt::Halt;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// A failed call. If nothing is done about it, the turn ends with `halt`.
pub(crate) struct Failure {
    pub(crate) halt: Halt,
    /// What the provider said of it, if it answered.
    reported: Option<ErrorData>,
}

impl Failure {
    /// The error, if the provider or its sidecar is to blame. Only then may something else be tried:
    /// a refusal by the gate, a limit and a cancel are not to be got around.
    pub(crate) fn provider_fault(&self) -> Option<&TurnError> {
        use ErrorCode::{
            ContextOverflow, ProviderError, SidecarCrashed, SidecarUnavailable, Timeout,
        };
        let Halt::Failed(error) = &self.halt else { return None };
        [ProviderError, ContextOverflow, Timeout, SidecarCrashed, SidecarUnavailable]
            .contains(&error.code)
            .then_some(error)
    }

    /// As `provider_fault`, or the provider's refusal of the prompt.
    pub(crate) fn fault_or_refusal(&self) -> Option<&TurnError> {
        match &self.halt {
            Halt::Failed(error) if error.code == ErrorCode::Refused => Some(error),
            _ => self.provider_fault(),
        }
    }

    /// The part of the request that the server objected to.
    pub(crate) fn blame(&self) -> Option<&Blame> {
        self.reported.as_ref()?.blame.as_ref()
    }

    /// Whether the server rejected the request with no hint of which part is at fault.
    pub(crate) fn is_unexplained(&self) -> bool {
        self.is(ErrorKind::InvalidRequest) && self.blame().is_none()
    }

    pub(crate) fn is(&self, kind: ErrorKind) -> bool {
        self.reported.as_ref().is_some_and(|data| data.kind == kind)
    }
}

impl From<Halt> for Failure {
    fn from(halt: Halt) -> Self {
        Self { halt, reported: None }
    }
}

impl From<TurnError> for Failure {
    fn from(error: TurnError) -> Self {
        Halt::Failed(error).into()
    }
}

impl From<HostError> for Failure {
    fn from(error: HostError) -> Self {
        Self { reported: error.reported().cloned(), halt: error.into() }
    }
}

/// The pauses between the attempts at one call.
#[derive(Default)]
pub(crate) struct Backoff {
    pub(crate) pauses: u32,
}

impl Backoff {
    /// In milliseconds. None unless the failure may pass, and soon.
    pub(crate) fn pause_after(&mut self, failure: &Failure, max_retries: u32) -> Option<u64> {
        use ErrorKind::{Overloaded, RateLimited, Unavailable};
        let ErrorData { kind, retry_after_ms, .. } = failure.reported.as_ref()?;
        if !matches!(kind, RateLimited | Overloaded | Unavailable) || self.pauses >= max_retries {
            return None;
        }
        let pause = match retry_after_ms.map(Duration::from_millis) {
            Some(asked) if asked > LONGEST_PAUSE => return None,
            // Sessions that were told the same time must not all come back at once.
            Some(asked) => asked.mul_f64(1.0 + fastrand::f64() / 10.0),
            None => jittered_pause(FIRST_PAUSE, LONGEST_PAUSE, self.pauses),
        };
        self.pauses += 1;
        Some(pause.as_millis() as u64)
    }
}
