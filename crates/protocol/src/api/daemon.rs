use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Decision, Environment, VERSION};
use crate::{ErrorCode, TurnStatus};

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

/// Follows all sessions from now on.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct DaemonSubscribe {
    /// This subscriber answers the requests for approval of every session.
    #[serde(default, skip_serializing_if = "crate::is_false")]
    pub approver: bool,
    /// With `approver`: it also answers requests to widen the sandbox.
    #[serde(default, skip_serializing_if = "crate::is_false")]
    pub widen: bool,
}

/// Something has begun or ended. It has no content: the session's own events have that.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct DaemonEvent {
    #[serde(rename = "type")]
    pub kind: DaemonEventKind,
    /// Only `lagged` has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_id: Option<String>,
    /// Of a child agent's session, as it is created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<TurnStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_code: Option<ErrorCode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval_id: Option<String>,
    /// The tool that an approval is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decision: Option<Decision>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DaemonEventKind {
    SessionCreated,
    SessionDeleted,
    TurnQueued,
    TurnStarted,
    TurnFinished,
    ApprovalRequested,
    ApprovalAnswered,
    /// The subscriber has missed some, and should list what it follows again.
    Lagged,
    /// One from a later release.
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

impl DaemonEvent {
    pub fn new(kind: DaemonEventKind, session_id: Option<&str>) -> Self {
        let (parent_id, turn_id, status, error_code, approval_id, name, decision) =
            Default::default();
        let session_id = session_id.map(str::to_owned);
        Self {
            kind,
            session_id,
            parent_id,
            turn_id,
            status,
            error_code,
            approval_id,
            name,
            decision,
        }
    }
}
