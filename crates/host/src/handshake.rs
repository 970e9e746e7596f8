//! What a sidecar registers is checked against its grant, and against the protocol's rules.

use std::collections::HashSet;

use turnhouse_gate::trust::Grant;
use turnhouse_protocol::extension::{Initialized, VERSION};

use crate::{
    Fault,
    manifest::{REGISTER_PROVIDERS, REGISTER_TOOLS, is_segment},
    reply::nests_too_deep,
};

pub(crate) fn check(answer: &Initialized, grant: Option<&Grant>) -> Result<(), Fault> {
    if answer.protocol_version != VERSION {
        return Err(Fault::Version { expected: VERSION, found: answer.protocol_version });
    }
    let (providers, tools) = (&answer.capabilities.providers, &answer.capabilities.tools);
    for (count, permission) in
        [(providers.len(), REGISTER_PROVIDERS), (tools.len(), REGISTER_TOOLS)]
    {
        if count > 0 && grant.is_some_and(|grant| !grant.access.permissions.contains(permission)) {
            return Err(Fault::Unpermitted(permission));
        }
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

fn are_unique_segments<'a>(mut names: impl Iterator<Item = &'a String>) -> bool {
    let mut seen = HashSet::new();
    names.all(|name| is_segment(name) && seen.insert(name))
}
