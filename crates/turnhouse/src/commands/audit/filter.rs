//! The flags that choose records.

use std::path::PathBuf;

use clap::Args;
use jiff::Timestamp;
use turnhouse_gate::audit::EVENTS;
use turnhouse_index::Filter;

#[derive(Args)]
pub(crate) struct FilterArgs {
    /// Only this session's
    #[arg(short, long)]
    session: Option<String>,
    /// From this day or time (in UTC, unless it has an offset), or from so long ago, such as 2h or 7d
    #[arg(long, value_name = "WHEN", value_parser = turnhouse_index::since)]
    since: Option<Timestamp>,
    /// Up to this time, or through this day
    #[arg(long, value_name = "WHEN", value_parser = turnhouse_index::until)]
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
        Self { since, until, session, model, project, key, events: event, ..Self::default() }
    }
}

/// It need not exist any more.
fn folder(text: &str) -> std::io::Result<PathBuf> {
    std::fs::canonicalize(text).or_else(|_| std::path::absolute(text))
}
