//! `audit show`: one call to a model, joined to the records around it.

use std::io;

use serde_json::{Value, json};
use turnhouse_client::display::reveal;
use turnhouse_home::Home;
use turnhouse_protocol::api::AuditCall;

use super::lines::{describe, join};
use crate::{failure::Failure, ui::terminal};

pub(super) fn run(home: &Home, call_id: String, json: bool) -> Result<(), Failure> {
    let call = turnhouse_index::call(home, &call_id)?.ok_or(Failure::NoCall(call_id))?;
    if json { terminal::json(&call) } else { print(&call) }?;
    match (call.request_error, call.request_verified) {
        (Some(why), _) => Err(Failure::Capture(io::Error::other(why))),
        (None, Some(false)) => Err(Failure::CaptureDiffers),
        (None, _) => Ok(()),
    }
}

fn print(call: &AuditCall) -> io::Result<()> {
    let first = call.intent.as_ref().or(call.outcome.as_ref()).unwrap_or(&Value::Null);
    let last = call.outcome.as_ref().unwrap_or(&Value::Null);
    let size = first["request_bytes"]
        .as_u64()
        .map(|bytes| format!("{bytes} bytes, {}", join(first, &["request_digest"], "")));
    let facts = [
        ("call", call.call_id.clone()),
        ("time", join(first, &["timestamp"], "")),
        ("model", join(first, &["plugin_id", "provider_id", "model_id"], ":")),
        ("to", join(first, &["destination", "proxy"], " through ")),
        ("key", join(&first["caller"], &["key"], "")),
        (
            "by",
            [
                join(&first["caller"], &["user", "machine"], "@"),
                join(&first["caller"], &["client"], ""),
            ]
            .join(" "),
        ),
        ("project", join(&first["caller"], &["project"], "")),
        ("session", join(first, &["session_id"], "")),
        ("turn", join(first, &["turn_id"], "")),
        ("request", size.unwrap_or_default()),
        ("outcome", join(last, &["outcome", "error_class"], " ")),
        ("their id", join(last, &["request_id"], "")),
    ];
    let joined =
        [("trust", call.trust.as_slice()), ("tool", &call.tools), ("network", &call.connections)];
    let joined = joined
        .into_iter()
        .flat_map(|(label, records)| records.iter().map(move |it| (label, describe(it))));
    let rows = facts.into_iter().chain(joined).filter(|(_, text)| !text.trim().is_empty());
    terminal::columns(rows.map(|(label, text)| vec![label.into(), text]))?;
    let Some(request) = &call.request else {
        return terminal::line(
            "\nThere is no copy of the request. It was deleted, or `capture` under [audit] was off.",
        );
    };
    if call.intent.is_none() {
        terminal::line("\nThis request was not sent:")?;
    } else if call.request_verified == Some(true) {
        terminal::line("\nThis copy of the request matches its digest:")?;
    }
    terminal::line(reveal(&format!("{:#}", json!(request))))
}
