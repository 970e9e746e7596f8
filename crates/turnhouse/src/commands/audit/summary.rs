//! `audit summary`: the log's provider calls, added up.

use std::io;

use clap::ValueEnum;
use turnhouse_index::{Group, Tally};
use turnhouse_protocol::api::{Summary, SummaryColumn, SummaryRow};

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
    /// Of a team
    Machine,
}

pub(super) fn print(tallies: Vec<(Group, Tally)>, by: &[By], json: bool) -> io::Result<()> {
    let summary =
        turnhouse_index::summarise(tallies, &Vec::from_iter(by.iter().map(|it| it.column())));
    if json {
        return terminal::json(&summary);
    }
    let Summary { rows, total, .. } = summary;
    if rows.is_empty() {
        return terminal::line("no provider calls are on record");
    }
    let most = rows.iter().map(tokens).max().unwrap_or(0);
    let heading = by.iter().map(|key| key.heading()).chain(FIGURES).map(Into::into).collect();
    let lines =
        rows.iter().map(|row| cells(row, by.iter().map(|key| key.of(row)), bar(tokens(row), most)));
    let label = (0..by.len()).map(|column| if column == 0 { "total" } else { "" });
    terminal::columns([heading].into_iter().chain(lines).chain([cells(
        &total,
        label,
        String::new(),
    )]))
}

impl By {
    fn column(self) -> SummaryColumn {
        match self {
            Self::Day => SummaryColumn::Day,
            Self::Model => SummaryColumn::Model,
            Self::Project => SummaryColumn::Project,
            Self::Key => SummaryColumn::Key,
            Self::Machine => SummaryColumn::Machine,
        }
    }

    fn heading(self) -> &'static str {
        match self {
            Self::Day => "DAY",
            Self::Model => "MODEL",
            Self::Project => "PROJECT",
            Self::Key => "KEY",
            Self::Machine => "MACHINE",
        }
    }

    fn of(self, row: &SummaryRow) -> &str {
        let value = match self {
            Self::Day => &row.day,
            Self::Model => &row.model,
            Self::Project => &row.project,
            Self::Key => &row.key,
            Self::Machine => &row.machine,
        };
        value.as_deref().unwrap_or("-")
    }
}

fn tokens(row: &SummaryRow) -> u64 {
    row.usage.all_input_tokens().saturating_add(row.usage.output_tokens)
}

fn cells<'a>(row: &SummaryRow, labels: impl Iterator<Item = &'a str>, bar: String) -> Vec<String> {
    let time = |ms: Option<u64>| ms.map_or("-".into(), |ms| format!("{ms} ms"));
    let figures = [
        row.calls.to_string(),
        row.errors.to_string(),
        row.refusals.to_string(),
        row.usage.all_input_tokens().to_string(),
        row.usage.output_tokens.to_string(),
        terminal::money(&row.costs).unwrap_or("-".into()),
        time(row.p50_ms),
        time(row.p95_ms),
        bar,
    ];
    labels.map(Into::into).chain(figures).collect()
}

/// A bar whose length is `value`'s share of `most`. It is rounded up, so that only zero is
/// invisible.
fn bar(value: u64, most: u64) -> String {
    let eighths = (value as f64 / most.max(1) as f64 * (BAR_CELLS * 8) as f64).ceil() as usize;
    let mut bar = "█".repeat(eighths / 8);
    bar.extend((eighths % 8).checked_sub(1).map(|part| EIGHTHS[part]));
    bar
}
