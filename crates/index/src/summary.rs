//! Tallies, merged into the rows that were asked for.

use std::collections::BTreeMap;

use turnhouse_protocol::api::{Summary, SummaryColumn as Column, SummaryRow};

use crate::tally::{Group, Tally};

/// A row for each set of values that the columns `by` have, in their order, and the total.
pub fn summarise(tallies: Vec<(Group, Tally)>, by: &[Column]) -> Summary {
    let mut groups = BTreeMap::<_, Tally>::new();
    let mut total = Tally::default();
    for (Group { day, model, project, key, machine }, tally) in tallies {
        let kept = |value: Option<String>, column| value.filter(|_| by.contains(&column));
        let group = Group {
            day: kept(day, Column::Day),
            model: kept(model, Column::Model),
            project: kept(project, Column::Project),
            key: kept(key, Column::Key),
            machine: kept(machine, Column::Machine),
        };
        groups.entry(group).or_default().merge(&tally);
        total.merge(&tally);
    }
    let mut summary = Summary::default();
    summary.rows = groups.into_iter().map(|(group, tally)| row(group, tally)).collect();
    summary.total = row(Group::default(), total);
    summary
}

fn row(group: Group, mut tally: Tally) -> SummaryRow {
    let mut percentile = |percent: usize| {
        let rank = (tally.durations.len() * percent).div_ceil(100).checked_sub(1)?;
        Some(*tally.durations.select_nth_unstable(rank).1)
    };
    let mut row = SummaryRow::default();
    row.p50_ms = percentile(50);
    row.p95_ms = percentile(95);
    row.day = group.day;
    row.model = group.model;
    row.project = group.project;
    row.key = group.key;
    row.machine = group.machine;
    row.calls = tally.calls;
    row.errors = tally.errors;
    row.refusals = tally.refusals;
    row.usage = tally.usage;
    (row.cost, row.currency) = tally.costs.total();
    row.costs = tally.costs;
    row
}
