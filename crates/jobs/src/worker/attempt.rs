//! One job, from its claim to its ending.

use std::sync::Arc;

use tokio::time::sleep;
use turnhouse_client::Error as ClientError;
use turnhouse_protocol::{ErrorCode, TurnError, api::error_code};

use super::{
    POLL, RETRY_AFTER, Worker, holding::Holding, link::NoDaemon, session::Prepared, turn::Turn,
};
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
pub(super) enum Setback {
    /// The job is at fault, and would fail anywhere.
    Refused(TurnError),
    /// This machine is, so a job that has not begun goes back to the queue.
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
        () = holding.clone().lost() => Err(Setback::LeaseLost),
        worked = attempt.work(&mut turn) => worked,
    };
    let (outcome, is_unable) = match worked {
        Ok(outcome) => (Some(outcome), false),
        Err(Setback::Refused(error)) => (Some(Outcome::failed(error)), false),
        Err(Setback::Unable(why)) => (Some(Outcome::interrupted(why)), true),
        Err(Setback::LeaseLost) => (None, false),
    };
    // The daemon would stop it at the lease's end, but the queue may have given up on it sooner.
    turn.abandon().await;
    match outcome {
        Some(outcome) if attempt.end(turn.into_progress(), &outcome).await.is_ok() => {
            let why = outcome.ending.error.as_ref().map(|error| format!(": {error}"));
            worker.log(format!("{id} {}{}", outcome.state(), why.unwrap_or_default()));
        }
        _ => worker.log(format!("{id} was given up, since its lease ran out")),
    }
    if is_unable {
        // Its slot stays taken for a moment, so that another worker can have the job.
        worker.draining.run_until_cancelled(sleep(POLL)).await;
    }
}

impl Attempt {
    async fn work(&self, turn: &mut Turn<'_>) -> Result<Outcome, Setback> {
        let Self { worker, claim, holding } = self;
        let spec = self.spec()?;
        let approval = worker
            .options
            .settings
            .admit(&spec, worker.queue.is_of_a_team())
            .map_err(Setback::Refused)?;
        let prepared = tokio::select! {
            biased;
            () = holding.clone().canceled() => return Ok(Outcome::canceled()),
            () = worker.interrupted.cancelled() => return Err(Setback::Unable("its worker was stopped".into())),
            prepared = Prepared::new(self, &spec) => prepared?,
        };
        let events = turn.subscribe(&prepared).await?;
        self.insist(|| worker.queue.store.start(&claim.lease, &prepared.session_id)).await?;
        worker.log(format!("{} started, in session {}", claim.lease.job_id, prepared.session_id));
        let mut outcome = turn.run(spec, approval, &prepared, events).await?;
        prepared.close(self, &mut outcome).await;
        Ok(outcome)
    }

    fn spec(&self) -> Result<Spec, Setback> {
        let invalid = |why: String| Setback::Refused(TurnError::new(ErrorCode::PolicyDenied, why));
        let spec: Spec = serde_json::from_str(&self.claim.spec).map_err(|error| {
            invalid(format!("this worker cannot read the job ({error}); upgrade it"))
        })?;
        spec.check_values().map_err(|error| invalid(error.to_string()))?;
        Ok(spec)
    }

    async fn end(&self, progress: Progress, outcome: &Outcome) -> Result<(), Setback> {
        let last = Progress {
            state: Some(outcome.state()),
            summary: Some(outcome.summary()),
            outcome: serde_json::to_string(outcome).ok(),
            ..progress
        };
        self.report(last).await
    }

    pub(super) async fn report(&self, progress: Progress) -> Result<(), Setback> {
        let progress = Arc::new(progress);
        self.insist(|| self.worker.queue.store.report(&self.claim.lease, progress.clone())).await
    }

    /// Makes a write under the lease, for as long as that may hold.
    async fn insist<F: Future<Output = Result<bool, QueueError>>>(
        &self,
        write: impl Fn() -> F,
    ) -> Result<(), Setback> {
        loop {
            if let Some(holds) = self.worker.noting(write().await) {
                return holds.then_some(()).ok_or(Setback::LeaseLost);
            }
            tokio::select! {
                () = self.holding.clone().lost() => return Err(Setback::LeaseLost),
                () = sleep(RETRY_AFTER) => {}
            }
        }
    }
}

impl Setback {
    /// For a request of which the daemon's refusal means `code`.
    pub(super) fn of_daemon(error: ClientError, code: ErrorCode) -> Self {
        let is_ours =
            |number: i64| [error_code::BUSY, error_code::STORAGE].map(i64::from).contains(&number);
        match error {
            ClientError::Refused { code: number, message, .. } if !is_ours(number) => {
                Self::Refused(TurnError::new(code, message))
            }
            error => Self::Unable(error.to_string()),
        }
    }
}

impl From<NoDaemon> for Setback {
    fn from(error: NoDaemon) -> Self {
        Self::Unable(error.to_string())
    }
}

impl From<QueueError> for Setback {
    fn from(error: QueueError) -> Self {
        match error {
            QueueError::Malformed(_) => Self::Refused(TurnError::new(ErrorCode::Storage, error)),
            _ => Self::Unable(error.to_string()),
        }
    }
}
