//! The daemon's standing connection to its team.

use std::{sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use turnhouse_gate::{Gate, budget::TeamLedger};
use turnhouse_home::Home;

use crate::{address::TeamSettings, admin, error::TeamError, ledger::Ledger, shipper::Shipper};

const ROUND: Duration = Duration::from_secs(1);
/// How long the daemon's start and stop wait for a database that does not answer.
const PATIENCE: Duration = Duration::from_secs(3);

/// Each second it settles finished calls, ships new audit records, and fetches the policy if that has changed.
/// Dropping it ends that.
pub struct TeamLink {
    ledger: Arc<Ledger>,
    signals: Signals,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone, Default)]
struct Signals {
    /// The policy has been fetched once, or that has failed.
    has_tried: CancellationToken,
    stop: CancellationToken,
    has_stopped: CancellationToken,
}

struct Task {
    gate: Arc<Gate>,
    ledger: Arc<Ledger>,
    signals: Signals,
    shipper: Option<Shipper>,
    is_on_record: bool,
    /// The revision that the gate has. None until it has been given any, or been told that there is none.
    policy: Option<Option<i32>>,
}

impl TeamLink {
    pub fn start(home: &Home, settings: TeamSettings, gate: Arc<Gate>) -> Self {
        let (ledger, signals) = (Arc::new(Ledger::new(home.clone(), settings)), Signals::default());
        let task = Task {
            gate,
            ledger: ledger.clone(),
            signals: signals.clone(),
            shipper: None,
            is_on_record: false,
            policy: None,
        };
        Self { ledger, signals, _task: AbortOnDropHandle::new(tokio::spawn(task.run())) }
    }

    pub fn settings(&self) -> &TeamSettings {
        &self.ledger.settings
    }

    pub fn ledger(&self) -> Arc<dyn TeamLedger> {
        self.ledger.clone()
    }

    /// Waits a little for the policy, so that a daemon's first call is not judged by an old one.
    pub async fn ready(&self) {
        let _ = timeout(PATIENCE, self.signals.has_tried.cancelled()).await;
        self.signals.has_tried.cancel();
    }

    /// Ships what is left, and tells the team that this machine is stopping.
    pub async fn stop(&self) {
        self.signals.stop.cancel();
        let _ = timeout(PATIENCE, self.signals.has_stopped.cancelled()).await;
    }
}

impl Task {
    async fn run(mut self) {
        let mut last_failure = None;
        loop {
            let stops = self.signals.stop.is_cancelled();
            let failure = self.round(stops).await.err().map(|error| error.to_string());
            self.signals.has_tried.cancel();
            match &failure {
                _ if failure == last_failure => {}
                Some(error) => tracing::warn!(error, "out of step with the team"),
                None => tracing::info!("in step with the team again"),
            }
            last_failure = failure;
            if stops {
                return self.signals.has_stopped.cancel();
            }
            self.signals.stop.run_until_cancelled(sleep(ROUND)).await;
        }
    }

    async fn round(&mut self, stops: bool) -> Result<(), TeamError> {
        if !self.is_on_record {
            self.gate
                .admit_team(format!("postgres://{}", self.ledger.settings.address()?.place()))
                .await?;
            self.is_on_record = true;
        }
        let member = self.ledger.member().await?;
        let shipper = match &mut self.shipper {
            Some(shipper) => shipper,
            none => none.insert(Shipper::start(self.ledger.home.clone(), member.clone()).await?),
        };
        let mut has_more = true;
        loop {
            if self.policy != Some(shipper.policy_revision()) && !self.signals.stop.is_cancelled() {
                self.gate.adopt_team_policy(&admin::policy(&member.database).await?).await?;
                self.policy = Some(shipper.policy_revision());
                self.signals.has_tried.cancel();
            }
            self.ledger.flush().await?;
            shipper.check_the_past().await?;
            if !has_more {
                return if stops { Ok(()) } else { shipper.sign().await };
            }
            has_more = shipper.ship(stops).await?;
        }
    }
}
