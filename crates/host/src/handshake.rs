//! What a sidecar registers is checked against its grant, and against the protocol's rules.

use std::collections::HashSet;

use serde_json::Value;
use turnhouse_gate::trust::Grant;
use turnhouse_protocol::extension::{Capabilities, Initialize, Initialized};

use crate::{
    Fault,
    manifest::{
        is_segment,
        permission::{self, REGISTER_PROVIDERS, REGISTER_TOOLS},
    },
    reply::nests_too_deep,
};

pub(crate) fn check(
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
        each(&answer["capabilities"]["providers"]).map(|provider| &provider["config_schema"]);
    let mut required =
        schemas.flat_map(|schema| each(&schema["required"])).filter_map(Value::as_str);
    match required.find(|key| !greeting.config.contains_key(*key)) {
        Some(key) => Err((
            Fault::Handshake("a provider needs a config key that is not set"),
            Some(key.to_owned()),
        )),
        None => Ok(initialized),
    }
}

fn check_registered(
    Capabilities { providers, tools, .. }: &Capabilities,
    raw: &Value,
    grant: Option<&Grant>,
) -> Result<(), Fault> {
    let is_granted = |name: &str| grant.is_none_or(|grant| grant.access.permissions.contains(name));
    let registered = [(providers.len(), REGISTER_PROVIDERS), (tools.len(), REGISTER_TOOLS)];
    let registered = registered.into_iter().filter(|(count, _)| *count > 0).map(|(_, name)| name);
    let generic = each(&raw["capabilities"])
        .flat_map(|capability| each(&capability["permissions"]))
        .filter_map(Value::as_str);
    if let Some(name) = registered.chain(generic).find(|name| !is_granted(name)) {
        let known = permission::meaning(name).map(|_| name.to_owned());
        return Err(known.map_or(
            Fault::Handshake("it registers something with an unknown permission"),
            Fault::Unpermitted,
        ));
    }
    let rules = [
        (
            are_unique_segments(providers.iter().map(|provider| &provider.id)),
            "each provider needs an id of its own, of 1 to 64 bytes with no colon or space",
        ),
        (
            providers.iter().all(|provider| provider.dynamic_models || !provider.models.is_empty()),
            "each provider needs a model, or dynamic_models",
        ),
        (
            are_unique_segments(tools.iter().map(|tool| &tool.name)),
            "each tool needs a name of its own, of 1 to 64 bytes with no colon or space",
        ),
        (
            tools.iter().all(|tool| !tool.description.trim().is_empty()),
            "each tool needs a description",
        ),
        (!nests_too_deep(tools), "a tool's schema is nested too deeply"),
    ];
    rules
        .into_iter()
        .find(|(holds, _)| !holds)
        .map_or(Ok(()), |(_, rule)| Err(Fault::Handshake(rule)))
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn are_unique_segments<'a>(mut names: impl Iterator<Item = &'a String>) -> bool {
    let mut seen = HashSet::new();
    names.all(|name| is_segment(name) && seen.insert(name))
}
