//! `turnhouse tools`: the tools that models are offered, and the health of each.

use turnhouse_home::Home;
use turnhouse_protocol::api::ToolList;

use super::models::note_unavailable;
use crate::{
    connect,
    failure::Failure,
    ui::terminal::{self, yes_or_no},
};

pub(crate) async fn run(home: &Home, json: bool) -> Result<(), Failure> {
    let listing = connect::client(home).await?.call(&ToolList::default()).await?;
    if json {
        return Ok(terminal::json(&listing)?);
    }
    let rows = listing.tools.into_iter().map(|tool| {
        let source = tool.extension.unwrap_or_else(|| "built in".into());
        let health = tool.health;
        let succeeded =
            health.success_rate.map(|rate| format!("{:.0}%", rate * 100.0)).unwrap_or_default();
        let latency = health.mean_latency_ms.map(|ms| format!("{ms} ms")).unwrap_or_default();
        let description = terminal::one_line(&tool.description, 48);
        [
            tool.name,
            source,
            yes_or_no(tool.read_only),
            health.calls.to_string(),
            succeeded,
            latency,
            health.breaker,
            description,
        ]
    });
    terminal::table(
        ["TOOL", "FROM", "READ-ONLY", "CALLS", "OK", "MEAN", "BREAKER", "DESCRIPTION"],
        rows,
    )?;
    note_unavailable(listing.unavailable);
    Ok(())
}
