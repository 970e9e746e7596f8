//! What an extension may do, in the terms that manifests and grants share.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use turnhouse_protocol::extension::HookKind;

use super::network::Network;

/// What a manifest asks for, and what a grant gives.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Access {
    pub permissions: BTreeSet<String>,
    pub sandbox: Sandbox,
    /// Kept in the grant, so that a guard whose manifest has changed or gone is still known to be a
    /// guard, and fails closed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hooks: Vec<Hook>,
    /// The environment variables whose values it is sent.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub secrets: BTreeSet<String>,
    /// Whether it may read the whole project that a session's folder is in.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub project: bool,
    /// Whether its endpoints are reached through the key relay, so that it is never sent their keys.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub key_relay: bool,
    /// Whether its skills, prompt commands and agents are used. A grant without this still lets its
    /// program run, so [`covers`](Self::covers) leaves it out.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub texts: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Hook {
    #[serde(rename = "hook")]
    pub kind: HookKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    #[serde(rename = "match", skip_serializing_if = "Option::is_none")]
    pub input: Option<InputFilter>,
    /// How long a bundle's commands may take, if that is more than a hook usually has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub commands_ms: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InputFilter {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_contains: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_equals: Option<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Sandbox {
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub read: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub write: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<WorkspaceAccess>,
    #[serde(skip_serializing_if = "Network::is_none")]
    pub network: Network,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum WorkspaceAccess {
    Read,
    Write,
}

impl Access {
    /// Whether this gives everything that `asked` asks for.
    pub fn covers(&self, asked: &Self) -> bool {
        let (given, wanted) = (&self.sandbox, &asked.sandbox);
        self.permissions.is_superset(&asked.permissions)
            && self.project >= asked.project
            && self.key_relay == asked.key_relay
            && self.secrets.is_superset(&asked.secrets)
            && asked.hooks.iter().all(|hook| self.hooks.contains(hook))
            && given.read.is_superset(&wanted.read)
            && given.write.is_superset(&wanted.write)
            && given.workspace >= wanted.workspace
            && given.network.covers(&wanted.network)
    }
}

impl Sandbox {
    /// Whether it allows a change to anything but the extension's own data.
    pub(super) fn allows_effects(&self) -> bool {
        self.writes_files() || !self.network.is_none()
    }

    pub(super) fn writes_files(&self) -> bool {
        !self.write.is_empty() || self.workspace == Some(WorkspaceAccess::Write)
    }
}
