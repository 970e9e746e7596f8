//! `turnhouse audit`: reads and verifies the audit log. It uses the log's files, so it needs no
//! daemon.

mod summary;

use std::io;

use clap::Subcommand;
use serde_json::{Value, json};
use turnhouse_daemon::Records;
use turnhouse_gate::audit::{self, Follower, Head, Role, Snapshot, Torn};
use turnhouse_home::Home;
use turnhouse_protocol::Costs;

use super::logs::{FOLLOW_EVERY, TailArgs};
use crate::{bundled, failure::Failure, ui::terminal};

#[derive(Subcommand)]
pub(crate) enum AuditCommand {
    /// Print every record, oldest first
    List {
        /// Only this session's records
        #[arg(short, long)]
        session: Option<String>,
    },
    /// Print the newest records
    Tail(TailArgs),
    /// Add up calls, refusals, tokens, cost and latency, by day and model
    Summary {
        /// Only this session's calls
        #[arg(short, long)]
        session: Option<String>,
        /// Only this day (in UTC) and later ones
        #[arg(long, value_name = "YYYY-MM-DD")]
        since: Option<jiff::civil::Date>,
    },
    /// Check that no record was edited, removed or moved
    Verify {
        /// Start at this record, as when older files were archived
        #[arg(long, value_name = "SEQ", default_value_t = 1)]
        from: u64,
    },
}

pub(crate) async fn run(home: &Home, command: AuditCommand, json: bool) -> Result<(), Failure> {
    // Opened before the log is read, so that the log is never older than the store's checkpoint.
    let records = Records::open(home, bundled::NAMES, Role::Command)?;
    if let Err(refusal) = records.restore_audit_log().await {
        terminal::note(format!("warning: the newest records may be missing, since {refusal}"));
    }
    let head = records.audit_head.clone();
    drop(records);
    match command {
        AuditCommand::List { session } => {
            Ok(snapshot(home)?.for_each(|line| print(line, session.as_deref(), json))?)
        }
        AuditCommand::Tail(TailArgs { lines, follow }) => tail(home, lines, follow, json).await,
        AuditCommand::Summary { session, since } => {
            Ok(summary::print(&snapshot(home)?, session.as_deref(), since, json)?)
        }
        AuditCommand::Verify { from } => {
            let head = head.inspect_err(|error| terminal::note(format!("warning: {error}")));
            verify(home, head.ok().flatten(), from, json)
        }
    }
}

fn snapshot(home: &Home) -> Result<Snapshot, Failure> {
    Snapshot::take(home)
        .map_err(|source| Failure::AuditUnreadable { path: home.audit_log(), source })
}

async fn tail(home: &Home, count: usize, follow: bool, json: bool) -> Result<(), Failure> {
    let log = snapshot(home)?;
    let mut lines = log.last(count)?;
    let mut follower = Follower::after(&log)?;
    loop {
        lines.iter().try_for_each(|line| print(line, None, json))?;
        if !follow {
            return Ok(());
        }
        tokio::time::sleep(FOLLOW_EVERY).await;
        lines = follower.new_lines(&snapshot(home)?)?;
    }
}

/// Checks the log's hash chain, and its end against the store's checkpoint. The log may be
/// evidence, so nothing in it has been changed but to put back what a power cut took.
fn verify(home: &Home, checkpoint: Option<Head>, from: u64, json: bool) -> Result<(), Failure> {
    let mut report = audit::verify(&snapshot(home)?, checkpoint.as_ref(), from)?;
    if json {
        let mut result = json!(report);
        result["ok"] = report.fault.is_none().into();
        result["checkpointed"] = checkpoint.is_some().into();
        terminal::json(&result)?;
    } else {
        for Torn { after, set_aside, lost_record } in &report.torn {
            if *lost_record {
                terminal::line(format!("record {} was once whole, and is lost", after + 1))?;
            }
            terminal::line(match set_aside {
                Some(file) => format!("a torn line after record {after} was set aside in {file}"),
                None => format!(
                    "a torn line after record {after} ends the log; it is set aside at the next write"
                ),
            })?;
        }
        if report.fault.is_none() {
            let unchecked = if checkpoint.is_none() && report.records > 0 {
                "; there is no checkpoint to check its end against"
            } else {
                ""
            };
            terminal::line(format!(
                "ok: {} records, and the chain is intact{unchecked}",
                report.records
            ))?;
        }
    }
    report.fault.take().map_or(Ok(()), |fault| Err(Failure::Tampered(fault)))
}

fn print(line: &[u8], session: Option<&str>, json: bool) -> io::Result<()> {
    let Ok(record @ Value::Object(_)) = serde_json::from_slice(line) else {
        terminal::note("warning: a line is not a record; `turnhouse audit verify` says which");
        return Ok(());
    };
    match session {
        Some(session) if record["session_id"] != session => Ok(()),
        _ if json => terminal::json(&serde_json::from_slice::<&serde_json::value::RawValue>(line)?),
        _ => terminal::line(terminal::one_line(&describe(&record), usize::MAX)),
    }
}

/// A record as one line of text.
fn describe(record: &Value) -> String {
    let join = |keys: &[&str], separator| {
        keys.iter().filter_map(|key| record[key].as_str()).collect::<Vec<_>>().join(separator)
    };
    let mut parts = vec![
        record["seq"].to_string(),
        join(&["timestamp", "event"], " "),
        join(&["plugin_id", "provider_id", "model_id"], ":"),
        join(
            &[
                "hook",
                "name",
                "action",
                "target",
                "decision",
                "decided_by",
                "outcome",
                "error_class",
                "set_aside",
            ],
            " ",
        ),
    ];
    parts.extend(record["host"].as_str().map(|host| format!("to {host} port {}", record["port"])));
    if let Some(sent) = record.get("sent_bytes") {
        parts.push(format!("{sent} bytes sent, {} received", record["received_bytes"]));
    }
    parts.extend(record["records"].as_u64().map(|count| format!("{count} records")));
    parts.extend(record["parent_id"].as_str().map(|id| format!("under {id}")));
    if record["outcome"] == "ok" {
        parts.push(format!("{} ms", record["duration_ms"]));
    }
    if let Some(usage) = record.get("usage") {
        let costs = Costs::of(record["cost"].as_f64(), record["currency"].as_str().map(Into::into));
        let source = record["cost_source"].as_str().map(|it| format!(", priced by the {it}"));
        let spending = terminal::spending(usage.clone().into(), &costs);
        parts.push(format!("({spending}{})", source.unwrap_or_default()));
    }
    parts.retain(|part| !part.is_empty());
    parts.join(" ")
}
