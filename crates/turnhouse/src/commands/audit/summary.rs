//! `audit summary`: the log's provider calls, added up by day and model.

use std::{collections::BTreeMap, io};

use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use serde_json::json;
use turnhouse_gate::audit::Snapshot;
use turnhouse_protocol::{Costs, Usage};

use crate::ui::terminal;

const BAR_CELLS: u64 = 20;
const EIGHTHS: [char; 7] = ['▏', '▎', '▍', '▌', '▋', '▊', '▉'];

/// Only a `provider_outcome` record has all of these.
#[derive(Deserialize)]
struct Outcome {
    timestamp: String,
    session_id: Option<String>,
    plugin_id: String,
    provider_id: String,
    model_id: String,
    outcome: String,
    duration_ms: u64,
    usage: Option<Usage>,
    cost: Option<f64>,
    currency: Option<String>,
}

#[derive(Default)]
struct Tally {
    calls: u64,
    errors: u64,
    refusals: u64,
    usage: Usage,
    costs: Costs,
    /// Of the calls that succeeded.
    durations: Vec<u64>,
}

#[derive(Serialize)]
struct Row {
    #[serde(skip_serializing_if = "Option::is_none")]
    day: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<String>,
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

pub(super) fn print(
    log: &Snapshot,
    session: Option<&str>,
    since: Option<Date>,
    json: bool,
) -> io::Result<()> {
    let since = since.map(|day| day.to_string()).unwrap_or_default();
    let (mut tallies, mut total) = (BTreeMap::<_, Tally>::new(), Tally::default());
    log.for_each(|line| {
        if let Ok(call) = serde_json::from_slice::<Outcome>(line)
            && call.timestamp >= since
            && session.is_none_or(|session| call.session_id.as_deref() == Some(session))
        {
            let day = call.timestamp.split('T').next().unwrap_or_default().to_owned();
            let model = format!("{}:{}:{}", call.plugin_id, call.provider_id, call.model_id);
            tallies.entry((day, model)).or_default().add(&call);
            total.add(&call);
        }
        Ok(())
    })?;
    let rows: Vec<_> = tallies
        .into_iter()
        .map(|((day, model), tally)| tally.row(Some(day), Some(model)))
        .collect();
    let total = total.row(None, None);
    if json {
        return terminal::json(&json!({"rows": rows, "total": total}));
    }
    if rows.is_empty() {
        return terminal::line("no provider calls are on record");
    }
    let most = rows.iter().map(Row::tokens).max().unwrap_or(0);
    let lines = rows.iter().map(|row| row.cells(bar(row.tokens(), most)));
    terminal::table(
        ["DAY", "MODEL", "CALLS", "ERRORS", "REFUSED", "IN", "OUT", "COST", "P50", "P95", "TOKENS"],
        lines.chain([total.cells(String::new())]),
    )
}

impl Tally {
    fn add(&mut self, call: &Outcome) {
        match call.outcome.as_str() {
            "blocked" => return self.refusals += 1,
            "ok" => self.durations.push(call.duration_ms),
            "error" => self.errors += 1,
            _ => {}
        }
        self.calls += 1;
        self.usage += call.usage.unwrap_or_default();
        self.costs.add(call.cost, call.currency.clone());
    }

    fn row(self, day: Option<String>, model: Option<String>) -> Row {
        let Self { calls, errors, refusals, usage, costs, mut durations } = self;
        let (cost, currency) = costs.total();
        durations.sort_unstable();
        let percentile = |percent: usize| {
            durations.get((durations.len() * percent).div_ceil(100).checked_sub(1)?).copied()
        };
        let (p50_ms, p95_ms) = (percentile(50), percentile(95));
        Row { day, model, calls, errors, refusals, usage, cost, currency, costs, p50_ms, p95_ms }
    }
}

impl Row {
    fn tokens(&self) -> u64 {
        self.usage.all_input_tokens().saturating_add(self.usage.output_tokens)
    }

    fn cells(&self, bar: String) -> [String; 11] {
        let time = |ms: Option<u64>| ms.map_or("-".into(), |ms| format!("{ms} ms"));
        [
            self.day.clone().unwrap_or_else(|| "total".into()),
            self.model.clone().unwrap_or_default(),
            self.calls.to_string(),
            self.errors.to_string(),
            self.refusals.to_string(),
            self.usage.all_input_tokens().to_string(),
            self.usage.output_tokens.to_string(),
            terminal::money(&self.costs).unwrap_or("-".into()),
            time(self.p50_ms),
            time(self.p95_ms),
            bar,
        ]
    }
}

/// Anything but zero is visible.
fn bar(value: u64, most: u64) -> String {
    let eighths = (value as f64 / most.max(1) as f64 * (BAR_CELLS * 8) as f64).ceil() as usize;
    let mut bar = "█".repeat(eighths / 8);
    bar.extend((eighths % 8).checked_sub(1).map(|part| EIGHTHS[part]));
    bar
}
