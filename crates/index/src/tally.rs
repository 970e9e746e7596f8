use serde::{Deserialize, Serialize};
use turnhouse_protocol::{Costs, Usage};

use crate::entry::Entry;

/// What the calls of one tally have in common.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group {
    /// In UTC.
    pub day: Option<String>,
    pub model: Option<String>,
    pub project: Option<String>,
    pub key: Option<String>,
    /// For a caller that adds up the logs of several.
    pub machine: Option<String>,
}

/// The totals of some provider calls.
#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    /// Without the refusals.
    pub calls: u64,
    pub errors: u64,
    pub refusals: u64,
    pub usage: Usage,
    pub costs: Costs,
    /// Of the calls that succeeded, in milliseconds.
    pub durations: Vec<u64>,
}

impl Tally {
    pub fn merge(&mut self, other: &Self) {
        self.calls += other.calls;
        self.errors += other.errors;
        self.refusals += other.refusals;
        self.usage += other.usage;
        for subtotal in other.costs.subtotals() {
            self.costs.add(Some(subtotal.cost), subtotal.currency.clone());
        }
        self.durations.extend(&other.durations);
    }

    pub(crate) fn add(&mut self, call: &Entry<'_>) {
        match call.outcome {
            Some("blocked") => {
                self.refusals += 1;
                return;
            }
            Some("ok") => self.durations.push(call.duration_ms),
            Some("error") => self.errors += 1,
            _ => {}
        }
        self.calls += 1;
        self.usage += call.usage;
        self.costs.add(call.cost, call.currency.clone());
    }
}
