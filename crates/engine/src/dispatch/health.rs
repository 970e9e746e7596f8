//! How each tool has done, and a circuit breaker for one that keeps breaking down.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;
use turnhouse_protocol::api::ToolHealth;

/// How many breakdowns in a row open the breaker, and for how long.
#[derive(Clone, Copy)]
pub struct Breaker {
    pub threshold: u32,
    pub pause: Duration,
}

/// Each tool's record since the daemon started, by its runtime name. All sessions share it, so only
/// what is the tool's own fault counts toward its breaker.
#[derive(Default)]
pub struct Health {
    tools: Mutex<HashMap<String, Record>>,
}

#[derive(Default)]
struct Record {
    calls: u64,
    successes: u64,
    time: Duration,
    breakdowns: u32,
    open_until: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CallOutcome {
    Success,
    /// The tool worked and its answer is an error, such as a failing test run.
    ErrorResult,
    Breakdown,
    /// It was given less time than is usual, so this says nothing of the tool.
    CutShort,
}

impl Health {
    /// Gives a reloaded extension's tools a new start; with no id, every extension's.
    pub fn forget(&self, plugin: Option<&str>) {
        let is_reloaded = |(id, _): (&str, &str)| plugin.is_none_or(|plugin| plugin == id);
        self.tools.lock().retain(|tool, _| !tool.split_once(':').is_some_and(is_reloaded));
    }

    /// How much longer calls are refused, if they are.
    pub(crate) fn open_for(&self, tool: &str) -> Option<Duration> {
        self.tools.lock().get(tool)?.open_until?.checked_duration_since(Instant::now())
    }

    pub(crate) fn note(&self, tool: &str, outcome: CallOutcome, took: Duration, breaker: Breaker) {
        let mut tools = self.tools.lock();
        let record = tools.entry(tool.to_owned()).or_default();
        record.calls += 1;
        record.successes += u64::from(outcome == CallOutcome::Success);
        record.time += took;
        record.breakdowns = match outcome {
            CallOutcome::Success | CallOutcome::ErrorResult => 0,
            CallOutcome::Breakdown => record.breakdowns.saturating_add(1),
            CallOutcome::CutShort => return,
        };
        record.open_until =
            (record.breakdowns >= breaker.threshold).then(|| Instant::now() + breaker.pause);
    }

    /// `tool` is a runtime name.
    pub fn of(&self, tool: &str) -> ToolHealth {
        let mut health = ToolHealth::default();
        health.breaker = "closed".into();
        if let Some(record) = self.tools.lock().get(tool) {
            health.calls = record.calls;
            health.success_rate = Some(record.successes as f64 / record.calls as f64);
            health.mean_latency_ms =
                (record.time.as_millis() / u128::from(record.calls)).try_into().ok();
            if let Some(until) = record.open_until {
                health.breaker = if until > Instant::now() { "open" } else { "half_open" }.into();
            }
        }
        health
    }
}
