//! Printing the log's lines.

use std::io;

use serde_json::Value;
use turnhouse_protocol::Costs;

use crate::ui::terminal;

pub(super) const NOT_A_RECORD: &str =
    "warning: a line is not a record; `turnhouse audit verify` says which";

/// With `json` it is printed as it is, so that a copy verifies.
pub(super) fn print(line: &[u8], json: bool) -> io::Result<()> {
    let printed = match line.starts_with(b"{") {
        true if json => serde_json::from_slice::<&serde_json::value::RawValue>(line)
            .map(|raw| terminal::json(&raw))
            .ok(),
        true => serde_json::from_slice(line)
            .map(|record| terminal::line(terminal::one_line(&describe(&record), usize::MAX)))
            .ok(),
        false => None,
    };
    printed.unwrap_or_else(|| {
        terminal::note(NOT_A_RECORD);
        Ok(())
    })
}

/// The texts that a record has under these keys.
pub(super) fn join(record: &Value, keys: &[&str], separator: &str) -> String {
    Vec::from_iter(keys.iter().filter_map(|key| record[key].as_str())).join(separator)
}

/// A record as one line of text.
pub(super) fn describe(record: &Value) -> String {
    let join = |keys: &[&str], separator| join(record, keys, separator);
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
                "actor",
            ],
            " ",
        ),
    ];
    parts.extend(record["host"].as_str().map(|host| format!("to {host} port {}", record["port"])));
    parts.extend(record["destination"].as_str().map(|origin| format!("at {origin}")));
    parts.extend(record["proxy"].as_str().map(|origin| format!("through {origin}")));
    parts.extend(record["caller"]["key"].as_str().map(|name| format!("key {name}")));
    if record["event"] == "provider_intent" || record["outcome"] == "blocked" {
        parts.extend(record["call_id"].as_str().map(|id| format!("call {id}")));
    }
    parts.extend(
        record["changed"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .map(Into::into),
    );
    if record["event"] == "deletion" {
        parts.push(
            record["session_id"]
                .as_str()
                .map_or(format!("{} memories", record["memories"]), |id| format!("session {id}")),
        );
    }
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
