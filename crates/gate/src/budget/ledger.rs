//! What this month's calls have taken. It is only in memory: the audit log has all that it is made from.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    ops::ControlFlow,
};

use jiff::{Timestamp, tz::Offset};
use serde::Deserialize;
use turnhouse_protocol::{Usage, api::Period};

use super::{charge::Charge, entry::Budget};
use crate::audit::{Intent, Snapshot};

const MINUTE: i64 = 60;
const DAY: i64 = 24 * 60 * MINUTE;

/// All that a budget can tell calls apart by.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Account {
    pub(crate) model: String,
    pub(crate) project: Option<String>,
    pub(crate) key: Option<String>,
}

/// A call counts from the moment of its intent. All times are in seconds since 1970.
#[derive(Default)]
pub(super) struct Ledger(HashMap<Account, Balance>);

#[derive(Default)]
struct Balance {
    by_second: BTreeMap<i64, Charge>,
    by_day: BTreeMap<i64, Charge>,
    /// The time and the reservation of each call that is running.
    running: HashMap<String, (i64, Charge)>,
}

impl Ledger {
    /// Reads the log backwards, so each outcome comes before its intent.
    pub(super) fn replay(log: &Snapshot, now: i64) -> io::Result<Self> {
        #[derive(Deserialize)]
        struct Fields<'a> {
            timestamp: &'a str,
            event: &'a str,
            call_id: Option<&'a str>,
            charged: Option<Charge>,
            usage: Option<Usage>,
            cost: Option<f64>,
        }

        let oldest = start_of(Period::Month, now).min(start_of(Period::Minute, now));
        let mut ledger = Self::default();
        let mut outcomes = HashMap::new();
        log.backwards(|line| {
            let Ok(Fields { timestamp, event, call_id, charged, usage, cost }) =
                serde_json::from_slice(&line)
            else {
                return ControlFlow::Continue(());
            };
            // A time that is still to come was written by a clock that was wrong.
            let at = timestamp.parse().map_or(now, |it: Timestamp| it.as_second().min(now));
            // Reading a day further loses nothing to a clock that was set back.
            if at < oldest - DAY {
                return ControlFlow::Break(());
            }
            if event == "provider_outcome" {
                // One from before there was a budget has only its usage.
                let charge =
                    charged.or(usage.map(|usage| Charge::of_call(usage, cost.unwrap_or(0.0))));
                outcomes.extend(charge.and_then(|charge| Some((call_id?.to_owned(), charge))));
            } else if event == "provider_intent"
                && let Ok(call) = serde_json::from_slice::<Intent>(&line)
            {
                let charge =
                    outcomes.remove(call.id()).or(call.reserved).unwrap_or(Charge::BARE_CALL);
                ledger.0.entry(call.account()).or_default().spend(at, charge, now);
            }
            ControlFlow::Continue(())
        })?;
        Ok(ledger)
    }

    /// What is spent of a budget, and what running calls hold of it.
    pub(super) fn used(&self, budget: &Budget, now: i64) -> (Charge, Charge) {
        let since = start_of(budget.per(), now);
        let spent = self.covered(budget).flat_map(|it| it.spent(budget.per()).range(since..));
        let running = self.covered(budget).flat_map(|it| it.running.values());
        let held = running.filter(|(at, _)| *at >= since);
        (spent.map(|(_, charge)| *charge).sum(), held.map(|(_, charge)| *charge).sum())
    }

    /// The seconds until some of a budget is free again.
    pub(super) fn wait(&self, budget: &Budget, now: i64) -> u64 {
        let since = start_of(budget.per(), now);
        let next = match budget.per() {
            Period::Minute => {
                let oldest =
                    self.covered(budget).filter_map(|it| it.by_second.range(since..).next());
                oldest.map(|(at, _)| *at).min().unwrap_or(now) + MINUTE + 1
            }
            Period::Day => since + DAY,
            _ => start_of(Period::Month, since + 31 * DAY),
        };
        next.abs_diff(now)
    }

    pub(super) fn hold(&mut self, account: Account, call_id: &str, reserved: Charge, now: i64) {
        self.0.entry(account).or_default().running.insert(call_id.to_owned(), (now, reserved));
    }

    /// Puts `charge` in the place of a call's reservation, unless that has been done.
    pub(super) fn release(&mut self, account: &Account, call_id: &str, charge: Charge, now: i64) {
        let Some(balance) = self.0.get_mut(account) else { return };
        if let Some((at, _)) = balance.running.remove(call_id) {
            balance.spend(at, charge, now);
        }
    }

    fn covered<'a>(&'a self, budget: &'a Budget) -> impl Iterator<Item = &'a Balance> {
        self.0.iter().filter(|(account, _)| budget.covers(account)).map(|(_, balance)| balance)
    }
}

impl Balance {
    fn spent(&self, per: Period) -> &BTreeMap<i64, Charge> {
        if per == Period::Minute { &self.by_second } else { &self.by_day }
    }

    fn spend(&mut self, at: i64, charge: Charge, now: i64) {
        let add = |sums: &mut BTreeMap<i64, Charge>, slot, kept_for| {
            let sum = sums.entry(slot).or_default();
            *sum = *sum + charge;
            while sums.first_key_value().is_some_and(|(slot, _)| *slot < now - kept_for) {
                sums.pop_first();
            }
        };
        add(&mut self.by_second, at, MINUTE);
        add(&mut self.by_day, start_of(Period::Day, at), 32 * DAY);
    }
}

fn start_of(period: Period, now: i64) -> i64 {
    let today = now - now.rem_euclid(DAY);
    let day_of_month = |time| Offset::UTC.to_datetime(time).day();
    match period {
        Period::Minute => now - MINUTE,
        Period::Day => today,
        _ => today - DAY * i64::from(Timestamp::from_second(now).map_or(1, day_of_month) - 1),
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::policy::Line;

    fn at(time: &str) -> i64 {
        time.parse::<Timestamp>().unwrap().as_second()
    }

    #[test]
    fn a_call_counts_until_its_period_is_over() {
        let account = Account { model: "a:b:c".into(), project: None, key: None };
        let made = at("2028-02-28T23:59:30Z");
        let mut ledger = Ledger::default();
        ledger.hold(account.clone(), "call", Charge::BARE_CALL, made);
        ledger.release(&account, "call", Charge::BARE_CALL, made + 5);
        let rows = [
            ("minute", "2028-02-29T00:00:31Z"),
            ("day", "2028-02-29T00:00:00Z"),
            ("month", "2028-03-01T00:00:00Z"),
        ];
        for (per, over) in rows {
            let entry = toml::from_str(&format!("per = '{per}'\ncalls = 1")).unwrap();
            let budget =
                Budget::of_config(Line { file: Path::new("").into(), number: 1 }, entry).unwrap();
            let calls = [at(over) - 1, at(over)].map(|now| ledger.used(&budget, now).0.calls);
            assert_eq!(calls, [1, 0], "{per}");
            assert_eq!(ledger.wait(&budget, made + 5), (at(over) - made - 5) as u64, "{per}");
        }
    }
}
