//! One job, from its claim to its ending.

use std::sync::Arc;

use tokio::time::sleep;
use turnhouse_client::Error as ClientError;
use turnhouse_protocol::{
    ErrorCode, TurnError,
    api::{TurnStart, error_code},
};

use super::{BoxError, POLL, RETRY_AFTER, Worker, holding::Holding, session::Prepared, turn::Turn};
use crate::{
    error::QueueError,
    job::Outcome,
    queue::{Claim, Progress},
    spec::Spec,
};

pub(super) struct Attempt {
    pub(super) worker: Arc<Worker>,
    pub(super) claim: Claim,
    pub(super) holding: Holding,
}

/// Why a job's turn did not run, or was not seen to end.
pub(super) enum AttemptError {
    /// This worker cannot run it. A job that has not begun fails only if no other worker can either.
    Refused(TurnError),
    /// It may pass, so a job that has not begun goes back to the queue.
    Unable(String),
    LeaseLost,
}

pub(super) async fn run(worker: Arc<Worker>, claim: Claim, holding: Holding) {
    let attempt = Attempt { worker, claim, holding };
    let Attempt { worker, claim, holding } = &attempt;
    let id = &claim.lease.job_id;
    let mut turn = Turn::new(&attempt);
    let worked = tokio::select! {
        biased;
        () = holding.clone().lost() => Err(AttemptError::LeaseLost),
        worked = attempt.work(&mut turn) => worked,
    };
    // Its slot then stays taken for a moment, so that a worker which fails quickly does not claim the most.
    let (outcome, rest) = match worked {
        Ok(outcome) => (Some(outcome), None),
        Err(AttemptError::Refused(error)) => {
            (Some(Outcome::failed(error)), worker.queue.is_of_a_team().then_some(RETRY_AFTER))
        }
        Err(AttemptError::Unable(why)) => (Some(Outcome::interrupted(why)), Some(POLL)),
        Err(AttemptError::LeaseLost) => (None, None),
    };
    // The daemon would stop it at the lease's end, but the queue may have given up on it sooner.
    turn.abandon().await;
    match outcome {
        Some(outcome) if attempt.end(turn.into_progress(), &outcome).await.is_ok() => {
            let why = outcome.ending.error.as_ref().map(|error| format!(": {error}"));
            worker.log(format!("{id} {}{}", outcome.state(), why.unwrap_or_default()));
        }
        _ => worker.log(format!(
            "{id} is no longer this worker's: its lease ran out, or the queue has ended it"
        )),
    }
    if let Some(rest) = rest {
        worker.draining.run_until_cancelled(sleep(rest)).await;
    }
}

impl Attempt {
    async fn work(&self, turn: &mut Turn<'_>) -> Result<Outcome, AttemptError> {
        let Self { worker, claim, holding } = self;
        let spec = self.spec()?;
        let (settings, limits) = (worker.options.read_config)().map_err(|error| {
            AttemptError::Refused(TurnError::new(
                ErrorCode::PolicyDenied,
                format!("this worker's config cannot be used: {error}"),
            ))
        })?;
        let approval =
            settings.admit(&spec, worker.queue.is_of_a_team()).map_err(AttemptError::Refused)?;
        let prepared = tokio::select! {
            biased;
            () = holding.clone().canceled() => return Ok(Outcome::canceled()),
            () = worker.interrupted.cancelled() => return Err(AttemptError::Unable("its worker was stopped".into())),
            prepared = Prepared::new(self, &spec, &limits) => prepared?,
        };
        let events = turn.subscribe(&prepared).await?;
        self.write_under_lease(|| worker.queue.store.start(&claim.lease, &prepared.session_id))
            .await?;
        worker.log(format!("{} started, in session {}", claim.lease.job_id, prepared.session_id));
        let mut start = TurnStart::new(&prepared.session_id, spec.prompt);
        start.model = spec.model;
        start.output_schema = spec.output_schema;
        start.approval = Some(approval);
        start.only_models = settings.models();
        let mut outcome = turn.run(start, &prepared, events).await?;
        prepared.close(self, &mut outcome).await;
        Ok(outcome)
    }

    fn spec(&self) -> Result<Spec, AttemptError> {
        let invalid =
            |why: String| AttemptError::Refused(TurnError::new(ErrorCode::PolicyDenied, why));
        let spec: Spec = serde_json::from_str(&self.claim.spec).map_err(|error| {
            invalid(format!("this worker cannot read the job ({error}); upgrade it"))
        })?;
        spec.check_values().map_err(|error| invalid(error.to_string()))?;
        Ok(spec)
    }

    async fn end(&self, progress: Progress, outcome: &Outcome) -> Result<(), AttemptError> {
        let last = Progress {
            state: Some(outcome.state()),
            summary: Some(outcome.summary()),
            outcome: serde_json::to_string(outcome).ok(),
            ..progress
        };
        self.report(last).await
    }

    pub(super) async fn report(&self, progress: Progress) -> Result<(), AttemptError> {
        let progress = Arc::new(progress);
        self.write_under_lease(|| {
            self.worker.queue.store.report(&self.claim.lease, progress.clone())
        })
        .await
    }

    /// Makes a write under the lease, for as long as that may hold. After a fault that will not pass, it lets the lease
    /// run out.
    async fn write_under_lease<F: Future<Output = Result<bool, QueueError>>>(
        &self,
        write: impl Fn() -> F,
    ) -> Result<(), AttemptError> {
        loop {
            let written = write().await;
            let is_for_good = written.as_ref().is_err_and(|error| !error.is_passing());
            if let Some(holds) = self.worker.logged(written).or(is_for_good.then_some(false)) {
                return holds.then_some(()).ok_or(AttemptError::LeaseLost);
            }
            tokio::select! {
                () = self.holding.clone().lost() => return Err(AttemptError::LeaseLost),
                () = sleep(RETRY_AFTER) => {}
            }
        }
    }
}

impl AttemptError {
    /// For a request of which the daemon's refusal means `code`.
    pub(super) fn of_daemon(error: ClientError, code: ErrorCode) -> Self {
        match error {
            ClientError::Refused { code: number, message, .. }
                if number != i64::from(error_code::BUSY) =>
            {
                let is_of_the_store = number == i64::from(error_code::STORAGE);
                Self::Refused(TurnError::new(
                    if is_of_the_store { ErrorCode::Storage } else { code },
                    message,
                ))
            }
            error => Self::Unable(error.to_string()),
        }
    }
}

impl From<BoxError> for AttemptError {
    fn from(error: BoxError) -> Self {
        Self::Unable(error.to_string())
    }
}

impl From<QueueError> for AttemptError {
    fn from(error: QueueError) -> Self {
        match error {
            QueueError::Malformed(_) => Self::Refused(TurnError::new(ErrorCode::Storage, error)),
            _ => Self::Unable(error.to_string()),
        }
    }
}
