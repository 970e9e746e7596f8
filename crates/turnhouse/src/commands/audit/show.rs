//! `audit show`: one call to a model, joined to the records around it.

use std::io;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use serde_json::{Map, Value, json};
use turnhouse_capture::store::{self, Captured};
use turnhouse_client::display::reveal;
use turnhouse_home::Home;
use turnhouse_index::Filter;

use super::lines::describe;
use crate::{failure::Failure, ui::terminal};

#[derive(Default, Serialize)]
struct Call {
    call_id: String,
    /// None for a call that was blocked.
    intent: Option<Value>,
    /// None while it is running.
    outcome: Option<Value>,
    /// The last change to its plugin's trust before it. A bundled one may have none.
    trust: Option<Value>,
    turn: Option<Value>,
    /// Those of its whole turn.
    tools: Vec<Value>,
    /// Those of its turn's commands, and those of its plugin while it ran.
    connections: Vec<Value>,
    /// The tools and connections that a user decided on.
    approvals: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request: Option<Map<String, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request_verified: Option<bool>,
}

pub(super) fn run(home: &Home, call_id: String, json: bool) -> Result<(), Failure> {
    let own = records(home, Filter { call: Some(call_id.clone()), ..Filter::default() })?;
    let first = own.first().ok_or_else(|| Failure::NoCall(call_id.clone()))?;
    let of_kind = |event| own.iter().find(|it| it["event"] == event).cloned();
    let mut call = Call {
        intent: of_kind("provider_intent"),
        outcome: of_kind("provider_outcome"),
        call_id,
        ..Call::default()
    };
    call.add_turn(home, first)?;
    call.add_plugin(home, first)?;
    call.connections.sort_by_key(seq);
    let is_a_users =
        |it: &&Value| it["decided_by"].as_str().is_some_and(|by| by.starts_with("client"));
    call.approvals =
        call.tools.iter().chain(&call.connections).filter(is_a_users).cloned().collect();

    let captured = store::load(home, first["session_id"].as_str(), &call.call_id);
    if let Ok(Some(Captured { request, digest })) = &captured {
        call.request_verified = Some(first["request_digest"] == **digest);
        call.request = Some(request.clone());
    }
    if json { terminal::json(&call) } else { call.print(first) }?;
    captured.map_err(Failure::Capture)?;
    if call.request_verified == Some(false) { Err(Failure::CaptureDiffers) } else { Ok(()) }
}

impl Call {
    fn add_turn(&mut self, home: &Home, first: &Value) -> Result<(), Failure> {
        let Some(session) = first["session_id"].as_str() else { return Ok(()) };
        let mut calls = Vec::new();
        for record in records(home, Filter { session: Some(session.into()), ..Filter::default() })?
        {
            match record["event"].as_str().filter(|_| record["turn_id"] == first["turn_id"]) {
                Some("provider_intent") => calls.push(record["call_id"].clone()),
                Some("tool") => self.tools.push(record),
                Some("egress" | "egress_closed") => self.connections.push(record),
                _ => {}
            }
        }
        self.turn =
            Some(json!({"session_id": session, "turn_id": first["turn_id"], "calls": calls}));
        Ok(())
    }

    fn add_plugin(&mut self, home: &Home, first: &Value) -> Result<(), Failure> {
        let text = |key: &str| first[key].as_str().unwrap_or_default();
        let names = [
            text("plugin_id").to_owned(),
            format!("{}:{}", text("plugin_id"), text("provider_id")),
        ];
        let is_about_it = |it: &Value| {
            let edited = it["changed"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|name| name.as_str()?.split_once('.'))
                .filter_map(|(part, name)| (part != "keys").then_some(name));
            let is_of_a_key = it["action"].as_str().is_some_and(|action| action.ends_with("_key"));
            edited
                .chain(it["target"].as_str().filter(|_| !is_of_a_key))
                .any(|target| names.iter().any(|name| name == target))
        };
        let changes = records(home, Filter { events: vec!["trust".into()], ..Filter::default() })?;
        self.trust = changes
            .into_iter()
            .rfind(|it| seq(it) < seq(first) && (it["action"] == "reset" || is_about_it(it)));

        let time = |record: &Value| record["timestamp"].as_str()?.parse::<Timestamp>().ok();
        let until = self
            .outcome
            .as_ref()
            .and_then(time)
            .and_then(|it| it.checked_add(SignedDuration::from_micros(1)).ok());
        let during = Filter {
            events: vec!["egress".into()],
            since: time(first),
            until,
            ..Filter::default()
        };
        self.connections.extend(
            records(home, during)?.into_iter().filter(|it| it["plugin_id"] == first["plugin_id"]),
        );
        Ok(())
    }

    fn print(&self, first: &Value) -> io::Result<()> {
        let join = |record: &Value, keys: &[&str], between| {
            Vec::from_iter(keys.iter().filter_map(|key| record[key].as_str())).join(between)
        };
        let last = self.outcome.as_ref().unwrap_or(&Value::Null);
        let size = first["request_bytes"]
            .as_u64()
            .map(|bytes| format!("{bytes} bytes, {}", join(first, &["request_digest"], "")));
        let facts = [
            ("call", self.call_id.clone()),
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
        let joined = [
            ("trust", self.trust.as_slice()),
            ("tool", &self.tools),
            ("network", &self.connections),
        ];
        let joined = joined
            .into_iter()
            .flat_map(|(label, records)| records.iter().map(move |it| (label, describe(it))));
        let rows = facts.into_iter().chain(joined).filter(|(_, text)| !text.trim().is_empty());
        terminal::columns(rows.map(|(label, text)| vec![label.into(), text]))?;
        let Some(request) = &self.request else {
            return terminal::line(
                "\nThere is no copy of the request. It was deleted, or `capture` under [audit] was off.",
            );
        };
        if self.intent.is_none() {
            terminal::line("\nThis request was not sent:")?;
        } else if self.request_verified == Some(true) {
            terminal::line("\nThis copy of the request matches its digest:")?;
        }
        terminal::line(reveal(&format!("{:#}", json!(request))))
    }
}

fn records(home: &Home, filter: Filter) -> Result<Vec<Value>, Failure> {
    let found = turnhouse_index::find(home, &filter)?.value;
    Ok(found.lines().map(|line| Ok(serde_json::from_slice(&line?)?)).collect::<io::Result<_>>()?)
}

fn seq(record: &Value) -> Option<u64> {
    record["seq"].as_u64()
}
