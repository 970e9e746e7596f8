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
use turnhouse_protocol::{
    Price, Usage,
    api::{BudgetInfo, Period},
};

use self::ledger::Ledger;
pub use self::{
    charge::Estimate,
    entry::{Budget, BudgetEntry},
};
pub(crate) use self::{
    charge::{Charge, Settlement},
    ledger::Account,
};
use crate::{
    audit::{Intent, Snapshot},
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
    /// Set under a policy's limit on cost, which the config's own prices must not get round.
    list_price: Option<Price>,
}

/// A budget has no room for a call.
#[derive(Clone, Debug)]
pub struct OverBudget {
    /// In seconds, until some of it is free again.
    pub wait: u64,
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
        let mut estimate = estimate();
        let mut on_cost = budgets.iter().filter(|budget| budget.limits_cost());
        estimate.list_price =
            estimate.list_price.filter(|_| on_cost.clone().any(|it| it.is_of_policy));
        if let Some(budget) = on_cost.next().filter(|_| estimate.price.is_none()) {
            return Err(Refusal::Unpriced { model: account.model, line: budget.line.clone() });
        }

        let shared = self.ledger().await?;
        let (mut ledger, now) = (shared.0.lock(), now());
        for budget in budgets {
            let (spent, held) = ledger.used(budget, now);
            let Some(lack) = budget.shortfall(spent + held, estimate.needed()) else { continue };
            let is_only_held = budget.shortfall(spent, estimate.needed()).is_none();
            let note =
                if is_only_held { ", counting what running calls have reserved" } else { "" };
            return Err(Refusal::OverBudget(OverBudget {
                wait: ledger.wait(budget, now),
                per: budget.per(),
                why: format!("the budget of {budget} ({}) {lack}{note}", budget.line),
            }));
        }
        call.reserved = Some(estimate.reserved());
        ledger.hold(account.clone(), call.id(), estimate.reserved(), now);
        let (call_id, list_price) = (call.id().to_owned(), estimate.list_price);
        Ok(Some(Reservation { ledger: shared.clone(), account, call_id, list_price }))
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
            format!("80% of the budget of {budget} is used; `turnhouse budget` shows what is left")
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
                let advice = "budgets are counted from it, so mend it, or move it away";
                Refusal::Unwitnessed { path: self.home.audit_log(), source: source.into(), advice }
            })?;
            Ok(SharedLedger(Arc::new(ledger.into())))
        };
        Box::pin(self.ledger.get_or_try_init(replay)).await
    }
}

impl Reservation {
    pub(crate) fn list_cost(&self, usage: Option<Usage>) -> Option<f64> {
        Some(self.list_price?.of(usage?))
    }

    pub(crate) fn settle(self, how: &Settlement) {
        self.ledger.0.lock().release(&self.account, &self.call_id, Some(how), now());
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.ledger.0.lock().release(&self.account, &self.call_id, None, now());
    }
}

fn now() -> i64 {
    Timestamp::now().as_second()
}
