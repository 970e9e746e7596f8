//! `audit summary`: the log's provider calls, added up.

use std::{collections::BTreeMap, io};

use clap::ValueEnum;
use serde::Serialize;
use serde_json::json;
use turnhouse_index::{Group, Tally};
use turnhouse_protocol::{Costs, Usage};

use crate::ui::terminal;

const BAR_CELLS: u64 = 20;
const EIGHTHS: [char; 7] = ['▏', '▎', '▍', '▌', '▋', '▊', '▉'];
const FIGURES: [&str; 9] =
    ["CALLS", "ERRORS", "REFUSED", "IN", "OUT", "COST", "P50", "P95", "TOKENS"];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum By {
    Day,
    Model,
    Project,
    Key,
}

/// A line of the summary. The total's group is empty.
#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    group: Group,
    calls: u64,
    errors: u64,
    refusals: u64,
    usage: Usage,
    /// None unless all of `costs` are in one currency.
    cost: Option<f64>,
    currency: Option<String>,
    costs: Costs,
    p50_ms: Option<u64>,
    p95_ms: Option<u64>,
}

pub(super) fn print(tallies: Vec<(Group, Tally)>, by: &[By], json: bool) -> io::Result<()> {
    let mut groups = BTreeMap::<_, Tally>::new();
    let mut total = Tally::default();
    for (Group { day, model, project, key }, tally) in tallies {
        let kept = |value: Option<String>, column| value.filter(|_| by.contains(&column));
        let group = Group {
            day: kept(day, By::Day),
            model: kept(model, By::Model),
            project: kept(project, By::Project),
            key: kept(key, By::Key),
        };
        groups.entry(group).or_default().merge(&tally);
        total.merge(&tally);
    }
    let rows = Vec::from_iter(groups.into_iter().map(|(group, tally)| Row::new(group, tally)));
    let total = Row::new(Group::default(), total);
    if json {
        return terminal::json(&json!({"rows": rows, "total": total}));
    }
    if rows.is_empty() {
        return terminal::line("no provider calls are on record");
    }
    let most = rows.iter().map(Row::tokens).max().unwrap_or(0);
    let heading = by.iter().map(|key| key.heading()).chain(FIGURES).map(Into::into).collect();
    let lines = rows
        .iter()
        .map(|row| row.cells(by.iter().map(|key| key.of(&row.group)), bar(row.tokens(), most)));
    let label = (0..by.len()).map(|column| if column == 0 { "total" } else { "" });
    terminal::columns([heading].into_iter().chain(lines).chain([total.cells(label, String::new())]))
}

impl By {
    fn heading(self) -> &'static str {
        match self {
            Self::Day => "DAY",
            Self::Model => "MODEL",
            Self::Project => "PROJECT",
            Self::Key => "KEY",
        }
    }

    fn of(self, group: &Group) -> &str {
        let value = match self {
            Self::Day => &group.day,
            Self::Model => &group.model,
            Self::Project => &group.project,
            Self::Key => &group.key,
        };
        value.as_deref().unwrap_or("-")
    }
}

impl Row {
    fn new(group: Group, tally: Tally) -> Self {
        let Tally { calls, errors, refusals, usage, costs, mut durations } = tally;
        let (cost, currency) = costs.total();
        let mut percentile = |percent: usize| {
            let rank = (durations.len() * percent).div_ceil(100).checked_sub(1)?;
            Some(*durations.select_nth_unstable(rank).1)
        };
        let (p50_ms, p95_ms) = (percentile(50), percentile(95));
        Self { group, calls, errors, refusals, usage, cost, currency, costs, p50_ms, p95_ms }
    }

    fn tokens(&self) -> u64 {
        self.usage.all_input_tokens().saturating_add(self.usage.output_tokens)
    }

    fn cells<'a>(&self, labels: impl Iterator<Item = &'a str>, bar: String) -> Vec<String> {
        let time = |ms: Option<u64>| ms.map_or("-".into(), |ms| format!("{ms} ms"));
        let figures = [
            self.calls.to_string(),
            self.errors.to_string(),
            self.refusals.to_string(),
            self.usage.all_input_tokens().to_string(),
            self.usage.output_tokens.to_string(),
            terminal::money(&self.costs).unwrap_or("-".into()),
            time(self.p50_ms),
            time(self.p95_ms),
            bar,
        ];
        labels.map(Into::into).chain(figures).collect()
    }
}

/// A bar whose length is `value`'s share of `most`. It is rounded up, so that only zero is
/// invisible.
fn bar(value: u64, most: u64) -> String {
    let eighths = (value as f64 / most.max(1) as f64 * (BAR_CELLS * 8) as f64).ceil() as usize;
    let mut bar = "█".repeat(eighths / 8);
    bar.extend((eighths % 8).checked_sub(1).map(|part| EIGHTHS[part]));
    bar
}
