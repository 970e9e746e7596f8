//! One call to a model, joined to the records around it.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use turnhouse_capture::store::{self, Captured};
use turnhouse_home::Home;
use turnhouse_protocol::api::AuditCall;

use crate::{Filter, IndexError, entry::OUTCOME};

/// None if the log has no such call.
pub fn call(home: &Home, call_id: &str) -> Result<Option<AuditCall>, IndexError> {
    let own = records(home, Filter { call: Some(call_id.into()), ..Filter::default() })?;
    let Some(first) = own.first() else { return Ok(None) };
    let of_kind = |event| own.iter().find(|it| it["event"] == event).cloned();
    let mut call = AuditCall::default();
    call.call_id = call_id.into();
    call.intent = of_kind("provider_intent");
    call.outcome = of_kind(OUTCOME);
    add_turn(&mut call, home, first)?;
    add_plugin(&mut call, home, first)?;
    call.connections.sort_by_key(seq);
    let is_a_users =
        |it: &&Value| it["decided_by"].as_str().is_some_and(|by| by.starts_with("client"));
    call.approvals =
        call.tools.iter().chain(&call.connections).filter(is_a_users).cloned().collect();

    match store::load(home, first["session_id"].as_str(), call_id) {
        Ok(Some(Captured { request, digest })) => {
            call.request_verified = Some(first["request_digest"] == *digest);
            call.request = Some(request);
        }
        Ok(None) => {}
        Err(error) => call.request_error = Some(error.to_string()),
    }
    Ok(Some(call))
}

fn add_turn(call: &mut AuditCall, home: &Home, first: &Value) -> Result<(), IndexError> {
    let Some(session) = first["session_id"].as_str() else { return Ok(()) };
    let mut calls = Vec::new();
    for record in records(home, Filter { session: Some(session.into()), ..Filter::default() })? {
        match record["event"].as_str().filter(|_| record["turn_id"] == first["turn_id"]) {
            Some("provider_intent") => calls.push(record["call_id"].clone()),
            Some("tool") => call.tools.push(record),
            Some("egress" | "egress_closed") => call.connections.push(record),
            _ => {}
        }
    }
    call.turn = Some(json!({"session_id": session, "turn_id": first["turn_id"], "calls": calls}));
    Ok(())
}

fn add_plugin(call: &mut AuditCall, home: &Home, first: &Value) -> Result<(), IndexError> {
    let text = |key: &str| first[key].as_str().unwrap_or_default();
    let names =
        [text("plugin_id").to_owned(), format!("{}:{}", text("plugin_id"), text("provider_id"))];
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
    call.trust = changes
        .into_iter()
        .rfind(|it| seq(it) < seq(first) && (it["action"] == "reset" || is_about_it(it)));

    let time = |record: &Value| record["timestamp"].as_str()?.parse::<Timestamp>().ok();
    let until = call
        .outcome
        .as_ref()
        .and_then(time)
        .and_then(|it| it.checked_add(SignedDuration::from_micros(1)).ok());
    let during =
        Filter { events: vec!["egress".into()], since: time(first), until, ..Filter::default() };
    call.connections.extend(
        records(home, during)?.into_iter().filter(|it| it["plugin_id"] == first["plugin_id"]),
    );
    Ok(())
}

fn records(home: &Home, filter: Filter) -> Result<Vec<Value>, IndexError> {
    Ok(crate::find(home, &filter)?.value.records()?)
}

fn seq(record: &Value) -> Option<u64> {
    record["seq"].as_u64()
}
