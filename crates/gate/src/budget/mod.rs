//! Budgets. A call reserves its estimate before its intent is written, and settles with its outcome.
//!
//! Both are in the audit log, so a crash loses neither, and there is nothing else to sync. The log is
//! read when a budget is first needed. Until then this costs nothing. A team's budgets are counted in
//! its database instead: see `team`.

mod charge;
mod entry;
mod ledger;
mod price;
mod team;

use std::{io, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use turnhouse_home::Durability;
use turnhouse_protocol::api::{BudgetInfo, Period};

pub use self::{
    charge::{Charge, Estimate},
    entry::{Budget, BudgetEntry, InvalidBudget},
    price::PriceEntry,
    team::{LedgerError, Share, SharedBudget, Standing, Standings, TeamLedger},
};
pub(crate) use self::{entry::Owner, ledger::Account, team::LastUsed};
use self::{ledger::Ledger, team::TeamReservation};
use crate::{
    audit::{Intent, Snapshot, provider_call::IntentOutcome},
    error::Refusal,
    gate::Gate,
    policy::Policy,
};

#[derive(Clone)]
pub(crate) struct SharedLedger(Arc<Mutex<Ledger>>);

/// One call's share of the budgets. Dropping it gives that back.
pub(crate) struct Reservation {
    ledger: SharedLedger,
    account: Account,
    call_id: String,
    estimate: Estimate,
    team: Option<TeamReservation>,
}

/// A budget has no room for a call.
#[derive(Clone, Debug)]
pub struct OverBudget {
    /// In seconds, until some of it is free again. None if the call could never fit.
    pub wait: Option<u64>,
    pub per: Period,
    pub(crate) why: String,
}

impl Gate {
    /// Whether [`admit`](Self::admit) needs an estimate.
    pub fn has_budgets(&self) -> bool {
        !self.terms().budgets.is_empty()
            || self.policy().is_ok_and(|it| it.budgets().next().is_some())
    }

    /// Each budget, with what is left of it.
    pub async fn budgets(&self) -> Result<Vec<BudgetInfo>, Refusal> {
        let (policy, terms) = (self.policy()?, self.terms());
        let mut listed = Vec::new();
        for budget in policy.budgets().chain(&terms.budgets) {
            listed.push(budget.info(if budget.owner == Owner::Team {
                self.used_by_team(budget).await?
            } else {
                let (spent, held) = self.ledger().await?.0.lock().used(budget, now());
                spent + held
            }));
        }
        Ok(listed)
    }

    /// Adds what it reserves to `call`. Once the ledger is there, it counts every call, since a budget
    /// that is added later covers the earlier calls of its period too.
    pub(crate) async fn reserve(
        &self,
        policy: &Policy,
        call: &mut Intent,
        estimate: impl FnOnce() -> Estimate,
    ) -> Result<Option<Reservation>, Refusal> {
        let terms = self.terms();
        let mut budgets = Vec::from_iter(policy.budgets().chain(&terms.budgets));
        if budgets.is_empty() && !self.ledger.initialized() {
            return Ok(None);
        }
        let account = call.account();
        budgets.retain(|budget| budget.covers(&account));
        let estimate = priced(estimate(), &budgets, policy, &account.model)?;

        let (of_team, own): (Vec<_>, Vec<_>) =
            budgets.into_iter().partition(|it| it.owner == Owner::Team);
        let mut reservation = self.ledger().await?.hold(&own, account, call.id(), estimate)?;
        if !of_team.is_empty() {
            reservation.team = Some(Box::pin(self.reserve_with_team(&of_team, estimate)).await?);
        }
        call.reserved = Some(estimate.reserved());
        Ok(Some(reservation))
    }

    /// Tells of each budget that covers `call`, and is nearly spent.
    pub fn budget_warnings(&self, call: &Intent) -> Vec<String> {
        let Some((ledger, policy)) =
            self.ledger.get().and_then(|it| Some((it, self.policy().ok()?)))
        else {
            return Vec::new();
        };
        let (terms, account, now) = (self.terms(), call.account(), now());
        let used = |budget: &Budget| match budget.owner {
            Owner::Team => self.team_used.of(budget),
            Owner::User | Owner::Administrator => ledger.0.lock().used(budget, now).0,
        };
        let is_low = |it: &&Budget| it.covers(&account) && it.is_low(used(it));
        let warning = |budget: &Budget| {
            format!(
                "80% or more of the budget of {budget} is used; `turnhouse budget` shows what is left"
            )
        };
        policy.budgets().chain(&terms.budgets).filter(is_low).map(warning).collect()
    }

    async fn ledger(&self) -> Result<&SharedLedger, Refusal> {
        let replay = async || {
            self.flush(Durability::Written).await?;
            let home = self.home.clone();
            let replayed =
                spawn_blocking(move || Ledger::replay(&Snapshot::take(&home)?, now())).await;
            let ledger = replayed.map_err(io::Error::other).flatten().map_err(|source| {
                Refusal::Uncounted { path: self.home.audit_log(), source: source.into() }
            })?;
            Ok(SharedLedger(Arc::new(ledger.into())))
        };
        Box::pin(self.ledger.get_or_try_init(replay)).await
    }
}

/// The estimate with the prices that these budgets count by. The config's own must not get round a policy's limit.
fn priced(
    mut estimate: Estimate,
    budgets: &[&Budget],
    policy: &Policy,
    model: &str,
) -> Result<Estimate, Refusal> {
    let mut on_cost = budgets.iter().filter(|budget| budget.limits_cost());
    let least = policy.price_of(model).or(estimate.list_price);
    let of_policy = on_cost.clone().find(|budget| budget.owner != Owner::User);
    estimate.list_price = least.filter(|_| of_policy.is_some());
    if let Some(budget) = of_policy.filter(|_| least.is_none() && policy.has_prices()) {
        return Err(Refusal::Unpriced {
            model: model.into(),
            line: budget.line.clone(),
            file: "the policy",
        });
    }
    match on_cost.next().filter(|_| estimate.price.or(estimate.list_price).is_none()) {
        Some(budget) => Err(Refusal::Unpriced {
            model: model.into(),
            line: budget.line.clone(),
            file: "config.toml, or currency = \"USD\" if its other [prices] have turned the list prices off",
        }),
        None => Ok(estimate),
    }
}

impl SharedLedger {
    fn hold(
        &self,
        budgets: &[&Budget],
        account: Account,
        call_id: &str,
        estimate: Estimate,
    ) -> Result<Reservation, Refusal> {
        let (mut ledger, now, needed) = (self.0.lock(), now(), estimate.needed());
        for budget in budgets {
            let (spent, held) = ledger.used(budget, now);
            if budget.shortfall(spent + held, needed).is_some() {
                let is_only_held = budget.shortfall(spent, needed).is_none();
                let note =
                    if is_only_held { ", counting what running calls have reserved" } else { "" };
                return Err(budget.refusal(spent + held, needed, note, ledger.wait(budget, now)));
            }
        }
        ledger.hold(account.clone(), call_id, estimate.reserved(), now);
        Ok(Reservation {
            ledger: self.clone(),
            account,
            call_id: call_id.to_owned(),
            estimate,
            team: None,
        })
    }
}

impl Reservation {
    /// Gives what the call has been charged.
    pub(crate) fn settle(mut self, outcome: &IntentOutcome, reply_bytes: u64) -> Charge {
        let charge = self.estimate.settled(outcome, reply_bytes);
        self.ledger.0.lock().release(&self.account, &self.call_id, charge, now());
        self.team.iter_mut().for_each(|team| team.charge = charge);
        charge
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.ledger.0.lock().release(&self.account, &self.call_id, Charge::default(), now());
    }
}

fn now() -> i64 {
    Timestamp::now().as_second()
}
