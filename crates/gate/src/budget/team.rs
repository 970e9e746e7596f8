//! The budgets of a team's policy, which all of its machines count in one place.

use std::{collections::HashMap, pin::Pin, sync::Arc};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use turnhouse_protocol::api::Period;
use uuid::Uuid;

use super::{Budget, Charge, Estimate};
use crate::{error::Refusal, gate::Gate};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{why}")]
pub struct LedgerError {
    pub why: String,
    /// Whether trying again may help.
    pub is_passing: bool,
}

pub type Standings<'a> =
    Pin<Box<dyn Future<Output = Result<Vec<Standing>, LedgerError>> + Send + 'a>>;

/// Where a team's spending is counted. Each answer has one standing for each budget, in their order.
pub trait TeamLedger: Send + Sync {
    fn standings(&self, budgets: Vec<SharedBudget>) -> Standings<'_>;

    /// Holds `reserved` of all the budgets if each has room for `needed`, and otherwise of none.
    fn reserve(&self, budgets: Vec<SharedBudget>, share: Share) -> Standings<'_>;

    /// Puts `charge` in the place of the share with this id, as soon as that can be done.
    fn settle(&self, id: &str, charge: Charge);
}

#[derive(Serialize)]
pub struct SharedBudget {
    /// The same on every machine.
    pub(super) scope: String,
    pub(super) per: Period,
    pub(super) calls: Option<u64>,
    pub(super) tokens: Option<u64>,
    pub(super) cost: Option<f64>,
}

/// What one call asks of the budgets.
#[derive(Serialize)]
pub struct Share {
    id: String,
    needed: Charge,
    reserved: Charge,
}

/// A budget, as it was before the call.
#[derive(Deserialize)]
pub struct Standing {
    /// With what running calls have reserved.
    pub(super) used: Charge,
    has_room: bool,
    /// The seconds until some of it is free again.
    wait: u64,
}

/// What was used of each scope at this machine's last call, for warnings.
#[derive(Default)]
pub(crate) struct LastUsed(Mutex<HashMap<String, Charge>>);

/// One call's share of the team's budgets. Dropping it gives that back.
pub(super) struct TeamReservation {
    ledger: Arc<dyn TeamLedger>,
    id: String,
    pub(super) charge: Charge,
}

impl Gate {
    pub(super) async fn reserve_with_team(
        &self,
        budgets: &[&Budget],
        estimate: Estimate,
    ) -> Result<TeamReservation, Refusal> {
        // It exists before the ledger is asked, since a reservation may be made and its answer lost.
        let reservation = TeamReservation {
            ledger: self.team_ledger()?,
            id: Uuid::now_v7().to_string(),
            charge: Charge::default(),
        };
        let share = Share {
            id: reservation.id.clone(),
            needed: estimate.needed(),
            reserved: estimate.reserved(),
        };
        let standings =
            reservation.ledger.reserve(budgets.iter().map(|it| it.shared()).collect(), share).await;
        for (budget, standing) in budgets.iter().zip(standings.map_err(Refusal::TeamUnreachable)?) {
            self.team_used.0.lock().insert(budget.shared().scope, standing.used);
            if !standing.has_room {
                return Err(budget.refusal(standing.used, estimate.needed(), "", standing.wait));
            }
        }
        Ok(reservation)
    }

    pub(super) async fn used_by_team(&self, budget: &Budget) -> Result<Charge, Refusal> {
        let standings = self.team_ledger()?.standings(vec![budget.shared()]).await;
        Ok(standings.map_err(Refusal::TeamUnreachable)?.iter().map(|it| it.used).sum())
    }

    fn team_ledger(&self) -> Result<Arc<dyn TeamLedger>, Refusal> {
        let no_team = || LedgerError { why: "config.toml has no [team]".into(), is_passing: false };
        self.terms().team.clone().ok_or_else(|| Refusal::TeamUnreachable(no_team()))
    }
}

impl LastUsed {
    pub(super) fn of(&self, budget: &Budget) -> Charge {
        self.0.lock().get(&budget.shared().scope).copied().unwrap_or_default()
    }
}

impl Drop for TeamReservation {
    fn drop(&mut self) {
        self.ledger.settle(&self.id, self.charge);
    }
}
