//! The flags that choose records.

use std::path::PathBuf;

use clap::Args;
use jiff::{Span, Timestamp, civil::DateTime, tz::TimeZone};
use turnhouse_gate::audit::EVENTS;
use turnhouse_index::Filter;

#[derive(Args)]
pub(crate) struct FilterArgs {
    /// Only this session's
    #[arg(short, long)]
    session: Option<String>,
    /// From this day or time (in UTC, unless it has an offset), or from so long ago, such as 2h or 7d
    #[arg(long, value_name = "WHEN", value_parser = |text: &str| moment(text, 0))]
    since: Option<Timestamp>,
    /// Up to this time, or through this day
    #[arg(long, value_name = "WHEN", value_parser = |text: &str| moment(text, 1))]
    until: Option<Timestamp>,
    /// Only calls to this model; `*` stands for any text
    #[arg(short, long)]
    model: Option<String>,
    /// Only those of sessions in this folder, or beneath it
    #[arg(long, value_name = "DIR", value_parser = folder)]
    project: Option<PathBuf>,
    /// Only calls made with this application's key
    #[arg(long, value_name = "NAME")]
    key: Option<String>,
    /// Only this kind of record; may be repeated
    #[arg(long, value_delimiter = ',', value_parser = EVENTS, hide_possible_values = true)]
    event: Vec<String>,
}

impl From<FilterArgs> for Filter {
    fn from(FilterArgs { session, since, until, model, project, key, event }: FilterArgs) -> Self {
        Self { since, until, session, model, project, key, events: event, call: None }
    }
}

/// A day with no time stands for its start, `days_later` on.
fn moment(text: &str, days_later: i32) -> Result<Timestamp, &'static str> {
    let in_utc = || {
        let days = if text.contains([':', 'T', ' ']) { 0 } else { days_later };
        TimeZone::UTC.to_timestamp(text.parse::<DateTime>()?.checked_add(Span::new().days(days))?)
    };
    let ago = || {
        let now = TimeZone::UTC.to_datetime(Timestamp::now());
        TimeZone::UTC.to_timestamp(now.checked_sub(text.parse::<Span>()?.abs())?)
    };
    let parsed = text.parse().or_else(|_| in_utc()).or_else(|_| ago());
    parsed.map_err(
        |_| "give a day such as 2027-03-09, a time such as 2027-03-09T14:30, or a span such as 7d",
    )
}

/// It need not exist any more.
fn folder(text: &str) -> std::io::Result<PathBuf> {
    std::fs::canonicalize(text).or_else(|_| std::path::absolute(text))
}
