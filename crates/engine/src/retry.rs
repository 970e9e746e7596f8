//! What follows a failed call: a pause and another try, a smaller request, or a fallback model.
//! Every attempt goes through the gate.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use turnhouse_host::{Answer, HostError, Route, jittered_pause};
use turnhouse_protocol::{
    ErrorCode, EventKind, Retry, TurnError,
    extension::{Blame, ErrorData, ErrorKind, ProviderRequest, ToolSpec},
};

use crate::{
    Halt, Journal, Model,
    context::Gauge,
    offer::Offer,
    rejection::{Exclusions, Repairs},
    turn::Turn,
};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const MAX_SHRINKS: u32 = 4;

pub(crate) struct Failure {
    pub(crate) halt: Halt,
    reported: Option<ErrorData>,
}

/// Those of one call to one model.
#[derive(Default)]
struct Tries {
    pauses: u32,
    shrinks: u32,
    repairs: Repairs,
}

impl<J: Journal> Turn<'_, J> {
    /// The turn's own model, or the fallback that has taken over for the rest of the turn.
    pub(crate) fn model(&self) -> &Model {
        let taken = self.fallbacks_taken.load(Ordering::Relaxed);
        self.spec.fallbacks[..taken].last().unwrap_or(&self.spec.model)
    }

    pub(crate) async fn ask_model(&self, context: &[String]) -> Result<(Answer, Arc<Offer>), Halt> {
        let (mut tries, mut attempt) = (Tries::default(), 1);
        loop {
            let failure = match self.ask_once(self.model(), context).await {
                Ok(answered) => {
                    self.engine.rejections.remember(self.model(), &self.exclusions.lock());
                    return Ok(answered);
                }
                Err(failure) => failure,
            };
            let Some(error) = failure.of_provider() else { return Err(failure.halt) };
            attempt += 1;
            let mut retry = Retry::new(attempt, self.model().id.clone(), error.clone());
            if let Some(pause) = self.pause_after(&failure, &mut tries) {
                retry.delay_ms = pause;
            } else if failure.is(ErrorKind::StaleThinking) && self.history.lock().has_thinking() {
                retry.drops_thinking = true;
            } else if failure.is(ErrorKind::InvalidRequest)
                && self.repair(&failure, &mut tries.repairs).await?
            {
                // The next request lacks what the server objected to.
            } else if error.code == ErrorCode::ContextOverflow && self.send_pdfs_as_text().await {
                // That undoes nothing, where a compaction is for good.
            } else if error.code == ErrorCode::ContextOverflow
                && tries.shrinks < MAX_SHRINKS
                && self.shrink().await?
            {
                tries.shrinks += 1;
            } else if self.fall_back() {
                (tries, retry.model) = (Tries::default(), self.model().id.clone());
            } else {
                return Err(failure.halt);
            }
            self.announce(retry).await?;
        }
    }

    /// Fails if the model can neither be used nor be stood in for. None if there are fallbacks.
    pub(crate) async fn sole_route(&self, model: &Model) -> Result<Option<Route>, Halt> {
        let is_sole = self.spec.fallbacks.is_empty();
        match self.route(model).await {
            Err(failure) if is_sole || failure.of_provider().is_none() => Err(failure.halt),
            routed => Ok(routed.ok().filter(|_| is_sole)),
        }
    }

    /// A question outside the conversation. The caller counts what it cost.
    pub(crate) async fn ask_aside(
        &self,
        model: &Model,
        request: ProviderRequest,
        tools: &[ToolSpec],
    ) -> Result<Answer, Failure> {
        let mut tries = Tries::default();
        loop {
            let failure = match self.ask_aside_once(model, &request, tools).await {
                Ok(answer) => return Ok(answer),
                Err(failure) => failure,
            };
            let pause = self.pause_after(&failure, &mut tries);
            let Some((pause, error)) = pause.zip(failure.of_provider()) else {
                return Err(failure);
            };
            let mut retry = Retry::new(tries.pauses + 1, model.id.clone(), error.clone());
            retry.delay_ms = pause;
            self.announce(retry).await?;
        }
    }

    /// In milliseconds. None unless the failure may pass, and soon.
    fn pause_after(&self, failure: &Failure, tries: &mut Tries) -> Option<u64> {
        use ErrorKind::{Overloaded, RateLimited, Unavailable};
        let ErrorData { kind, retry_after_ms, .. } = failure.reported.as_ref()?;
        let own = jittered_pause(FIRST_PAUSE, LONGEST_PAUSE, tries.pauses);
        // Sessions that were told the same time must not all come back at once.
        let asked = |ms| Duration::from_millis(ms).mul_f64(1.0 + fastrand::f64() / 10.0);
        let is_soon = retry_after_ms.is_none_or(|ms| Duration::from_millis(ms) <= LONGEST_PAUSE);
        let may_pass = matches!(kind, RateLimited | Overloaded | Unavailable);
        (may_pass && is_soon && tries.pauses < self.spec.budget.max_retries).then(|| {
            tries.pauses += 1;
            retry_after_ms.map_or(own, asked).as_millis() as u64
        })
    }

    /// Gives whether there was another model to take.
    fn fall_back(&self) -> bool {
        let is_left = self.fallbacks_taken.load(Ordering::Relaxed) < self.spec.fallbacks.len();
        if is_left {
            self.fallbacks_taken.fetch_add(1, Ordering::Relaxed);
            *self.gauge.lock() = Gauge::default();
            *self.exclusions.lock() = Exclusions::default();
        }
        is_left
    }

    async fn announce(&self, retry: Retry) -> Result<(), Halt> {
        let pause = Duration::from_millis(retry.delay_ms);
        self.record([EventKind::Retrying(retry)]).await?;
        self.unless_stopped(tokio::time::sleep(pause)).await
    }
}

impl Failure {
    /// The error, if the provider or its sidecar is to blame. A refusal by the gate, a limit and a
    /// cancel are not to be got around.
    pub(crate) fn of_provider(&self) -> Option<&TurnError> {
        use ErrorCode::{
            ContextOverflow, ProviderError, SidecarCrashed, SidecarUnavailable, Timeout,
        };
        let Halt::Failed(error) = &self.halt else { return None };
        [ProviderError, ContextOverflow, Timeout, SidecarCrashed, SidecarUnavailable]
            .contains(&error.code)
            .then_some(error)
    }

    /// The error, if the provider refused the prompt. No other model is asked in its place.
    pub(crate) fn refusal(&self) -> Option<&TurnError> {
        let Halt::Failed(error) = &self.halt else { return None };
        (error.code == ErrorCode::Refused).then_some(error)
    }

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
