//! The environment variables that set an extension's config.

use std::collections::BTreeSet;

use turnhouse_protocol::api::Environment;

/// Overrides the project folder that an extension is told of.
pub(crate) const PROJECT_ROOT: &str = "SYNAPS_PROJECT_ROOT";

/// An id or a key as it is spelled in a variable's name: `gh-work` is `GH_WORK`.
pub(crate) fn as_variable(name: &str) -> String {
    name.to_uppercase().replace('-', "_")
}

/// The start of the variables that set an extension's config.
pub(crate) fn override_prefix(id: &str) -> String {
    format!("SYNAPS_EXTENSION_{}_", as_variable(id))
}

/// The variables of `env` that can matter to this extension. The host keeps no others.
pub(crate) fn relevant(env: &Environment, id: &str, secrets: &BTreeSet<String>) -> Environment {
    let prefix = override_prefix(id);
    env.iter()
        .filter(|(name, _)| {
            name.starts_with(&prefix) || secrets.contains(*name) || *name == PROJECT_ROOT
        })
        .collect()
}
