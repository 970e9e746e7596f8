//! What a sidecar registers is checked against its grant, and against the protocol's rules.

use std::collections::HashSet;

use serde_json::Value;
use turnhouse_gate::trust::Grant;
use turnhouse_protocol::extension::{Capabilities, Initialize, Initialized, ToolSpec};

use crate::{
    depth::nests_too_deep,
    discovery::{
        folders::is_segment,
        permission::{self, REGISTER_PROVIDERS, REGISTER_TOOLS},
    },
    error::Fault,
};

/// Checks a sidecar's answer to `greeting`. An error comes with the detail to show beside it.
pub fn check(
    answer: &Value,
    greeting: &Initialize,
    grant: Option<&Grant>,
) -> Result<Initialized, (Fault, Option<String>)> {
    let expected = greeting.extension_protocol_version;
    // Another version's answer may have any shape, and the version is what the user needs to hear.
    if let Some(found) =
        answer["protocol_version"].as_u64().filter(|found| *found != u64::from(expected))
    {
        return Err((Fault::Version { expected, found }, None));
    }
    let initialized: Initialized =
        serde::Deserialize::deserialize(answer).map_err(|error: serde_json::Error| {
            (Fault::Handshake("its answer has the wrong shape"), Some(error.to_string()))
        })?;
    check_registered(&initialized.capabilities, &answer["capabilities"], grant)
        .map_err(|fault| (fault, None))?;

    let schemas =
        items(&answer["capabilities"]["providers"]).map(|provider| &provider["config_schema"]);
    let mut required =
        schemas.flat_map(|schema| items(&schema["required"])).filter_map(Value::as_str);
    match required.find(|key| !greeting.config.contains_key(*key)) {
        Some(key) => Err((
            Fault::Handshake("a provider needs a config key that is not set"),
            Some(key.to_owned()),
        )),
        None => Ok(initialized),
    }
}

/// `raw` is the same capabilities as JSON, which also has those that only Synaps acts on.
fn check_registered(
    Capabilities { providers, tools, .. }: &Capabilities,
    raw: &Value,
    grant: Option<&Grant>,
) -> Result<(), Fault> {
    check_tools(tools, grant)?;
    let registered = (!providers.is_empty()).then_some(REGISTER_PROVIDERS).into_iter();
    let generic = items(&raw["capabilities"])
        .flat_map(|capability| items(&capability["permissions"]))
        .filter_map(Value::as_str);
    if let Some(name) = registered.chain(generic).find(|name| !is_granted(grant, name)) {
        // An unknown name is the sidecar's own text, which must stay out of messages.
        return Err(match permission::meaning(name) {
            Some(_) => Fault::Unpermitted(name.to_owned()),
            None => Fault::Handshake("it registers something with an unknown permission"),
        });
    }
    check_rules([
        (
            are_unique(providers.iter().map(|provider| &provider.id), is_segment),
            "each provider needs an id of its own, of 1 to 64 bytes with no colon or space",
        ),
        (
            providers.iter().all(|provider| provider.dynamic_models || !provider.models.is_empty()),
            "each provider needs a model, or dynamic_models",
        ),
    ])
}

/// Checks the tools of a handshake, or of a later `tools.replace`.
pub(crate) fn check_tools(tools: &[ToolSpec], grant: Option<&Grant>) -> Result<(), Fault> {
    if !tools.is_empty() && !is_granted(grant, REGISTER_TOOLS) {
        return Err(Fault::Unpermitted(REGISTER_TOOLS.to_owned()));
    }
    let is_name = |name: &str| (1..=128).contains(&name.len()) && !name.contains(char::is_control);
    check_rules([
        (
            are_unique(tools.iter().map(|tool| &tool.name), is_name),
            "each tool needs a name of its own, of 1 to 128 bytes",
        ),
        (
            tools.iter().all(|tool| !tool.description.trim().is_empty()),
            "each tool needs a description",
        ),
        (!nests_too_deep(tools), "a tool's schema is nested too deeply"),
    ])
}

/// A bundled sidecar has no grant, and may register anything.
fn is_granted(grant: Option<&Grant>, permission: &str) -> bool {
    grant.is_none_or(|grant| grant.access.permissions.contains(permission))
}

/// Fails with the text of the first rule that does not hold.
fn check_rules<const N: usize>(rules: [(bool, &'static str); N]) -> Result<(), Fault> {
    match rules.into_iter().find(|(holds, _)| !holds) {
        Some((_, rule)) => Err(Fault::Handshake(rule)),
        None => Ok(()),
    }
}

/// The items of a JSON array. Anything else has none.
fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn are_unique<'a>(mut names: impl Iterator<Item = &'a String>, is_name: fn(&str) -> bool) -> bool {
    let mut seen = HashSet::new();
    names.all(|name| is_name(name) && seen.insert(name))
}
