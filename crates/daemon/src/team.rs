//! The daemon's link to its team, which comes and goes with `[team]`.

use std::{fs, sync::Arc};

use parking_lot::Mutex;
use turnhouse_gate::{Gate, budget::TeamLedger};
use turnhouse_home::Home;
use turnhouse_team::{TeamLink, TeamSettings};

#[derive(Default)]
pub(crate) struct Membership(Mutex<Option<Arc<TeamLink>>>);

impl Membership {
    /// Gives the ledger that the gate is to use from now on.
    pub(crate) fn follow(
        &self,
        settings: Option<&TeamSettings>,
        home: &Home,
        gate: &Arc<Gate>,
    ) -> Option<Arc<dyn TeamLedger>> {
        let mut link = self.0.lock();
        if link.as_ref().map(|it| it.settings()) != settings {
            if let Some(old) = link.take() {
                // It may have calls to settle, and records to ship.
                tokio::spawn(async move { old.stop().await });
            }
            *link = settings.map(|it| TeamLink::start(home, it.clone(), gate.clone()).into());
        }
        if link.is_none() {
            // If it cannot be removed, it goes on holding, and refusals name it.
            let _ = fs::remove_file(home.team_policy());
        }
        link.as_ref().map(|it| it.ledger())
    }

    pub(crate) async fn ready(&self) {
        if let Some(link) = self.link() {
            link.ready().await;
        }
    }

    pub(crate) async fn stop(&self) {
        if let Some(link) = self.link() {
            link.stop().await;
        }
    }

    fn link(&self) -> Option<Arc<TeamLink>> {
        self.0.lock().clone()
    }
}
