//! Budgets. A call reserves its estimate before its intent is written, and settles with its outcome.
//!
//! Both are in the audit log, so a crash loses neither, and there is nothing else to sync. The log is
//! read when a budget is first needed. Until then this costs nothing.

mod charge;
mod entry;
mod ledger;

use std::{io, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use turnhouse_home::Durability;
use turnhouse_protocol::api::{BudgetInfo, Period};

use self::ledger::Ledger;
pub(crate) use self::{charge::Charge, ledger::Account};
pub use self::{
    charge::Estimate,
    entry::{Budget, BudgetEntry, InvalidBudget},
};
use crate::{
    audit::{Intent, Snapshot, record::IntentOutcome},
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
            let (spent, held) = self.ledger().await?.0.lock().used(budget, now());
            listed.push(budget.info(spent + held));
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

        let shared = self.ledger().await?;
        let (mut ledger, now) = (shared.0.lock(), now());
        for budget in budgets {
            let (spent, held) = ledger.used(budget, now);
            let Some(lack) = budget.shortfall(spent + held, estimate.needed()) else { continue };
            let is_only_held = budget.shortfall(spent, estimate.needed()).is_none();
            let note =
                if is_only_held { ", counting what running calls have reserved" } else { "" };
            return Err(Refusal::OverBudget(OverBudget {
                wait: budget
                    .shortfall(Charge::default(), estimate.needed())
                    .is_none()
                    .then(|| ledger.wait(budget, now)),
                per: budget.per(),
                why: format!("the budget of {budget} ({}) {lack}{note}", budget.line),
            }));
        }
        call.reserved = Some(estimate.reserved());
        ledger.hold(account.clone(), call.id(), estimate.reserved(), now);
        Ok(Some(Reservation {
            ledger: shared.clone(),
            account,
            call_id: call.id().to_owned(),
            estimate,
        }))
    }

    /// Tells of each budget that covers `call`, and is nearly spent.
    pub fn budget_warnings(&self, call: &Intent) -> Vec<String> {
        let Some((ledger, policy)) =
            self.ledger.get().and_then(|it| Some((it, self.policy().ok()?)))
        else {
            return Vec::new();
        };
        let (terms, account, now) = (self.terms(), call.account(), now());
        let is_low =
            |it: &&Budget| it.covers(&account) && it.is_low(ledger.0.lock().used(it, now).0);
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
    let of_policy = on_cost.clone().find(|budget| budget.is_of_policy);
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
            file: "config.toml",
        }),
        None => Ok(estimate),
    }
}

impl Reservation {
    /// Gives what the call has been charged.
    pub(crate) fn settle(self, outcome: &IntentOutcome, reply_bytes: u64) -> Charge {
        let charge = self.estimate.settled(outcome, reply_bytes);
        self.ledger.0.lock().release(&self.account, &self.call_id, charge, now());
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
