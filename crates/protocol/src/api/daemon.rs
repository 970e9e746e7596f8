use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Environment, VERSION};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct DaemonStatus {}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct DaemonShutdown {}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct DaemonInfo {
    pub version: String,
    pub api_version: u32,
    pub pid: u32,
    /// What `TURNHOUSE_POLICY` named when it started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<PathBuf>,
}

impl DaemonInfo {
    pub fn new(version: &str, pid: u32) -> Self {
        Self { version: version.to_owned(), api_version: VERSION, pid, policy: None }
    }
}

/// Reads config.toml again. If it is bad, the old config stays in force.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct DaemonReload {
    /// Supplies the variables that MCP servers need and do not have yet, for all clients.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<Environment>,
    /// Extensions' variables for this connection's `extension.*`, `command.*` and `tool.list`, and for nobody else's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own_env: Option<Environment>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ConfigReloaded {
    pub changed: bool,
    /// The keys whose new values hold only after a restart.
    pub needs_restart: Vec<String>,
}

/// Takes no more turns, waits for those that it has, and then becomes `program`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct DaemonRestart {
    pub program: PathBuf,
}

impl DaemonRestart {
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self { program: program.into() }
    }
}
