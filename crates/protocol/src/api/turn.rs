use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Approval, Environment, Stages};
use crate::{ApprovalRequest, Content, ModelId, Sampling};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct TurnStart {
    pub session_id: String,
    pub prompt: Content,
    /// Becomes the session's model once it has replied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelId>,
    /// Laid over the session's environment, for this turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<Environment>,
    /// Starting a turn with a key that the session has seen returns the earlier turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// A W3C `traceparent`, whose trace its spans go on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
    /// A JSON Schema that the last reply must match. The result then has `output`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Map<String, Value>>,
    /// Offers only what can change nothing, and asks the model for a plan. That is the result's text.
    #[serde(default, skip_serializing_if = "crate::is_false")]
    pub plan: bool,
    /// Replaces the session's, for this turn; so do the next four.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub append_system: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sampling: Option<Sampling>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback_models: Option<Vec<ModelId>>,
    /// Replaces the session's for this turn, unless that is `read_only`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
    /// Narrows the session's tools, for this turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stages: Option<Stages>,
    /// Hosts that commands may reach, besides the session's, in this turn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow_hosts: Vec<String>,
    /// Absolute paths of further folders that tools may read and write, in this turn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub add_dirs: Vec<PathBuf>,
    /// The MCP servers with `opt_in` whose tools this turn has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mcp_servers: Vec<String>,
    /// The only models that it and its child agents may call, with `*` for any text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only_models: Option<Vec<String>>,
    /// It is interrupted at this time, in milliseconds since 1970, unless `turn.renew` gives a later one. The
    /// session's background commands end with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease_until_ms: Option<u64>,
}

impl TurnStart {
    pub fn new(session_id: impl Into<String>, prompt: impl Into<Content>) -> Self {
        Self { session_id: session_id.into(), prompt: prompt.into(), ..Self::default() }
    }
}

/// `turn.start`, then `turn.wait`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct TurnRun(pub TurnStart);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TurnRef {
    pub turn_id: String,
}

impl TurnRef {
    pub fn new(turn_id: impl Into<String>) -> Self {
        Self { turn_id: turn_id.into() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct TurnWait {
    pub turn_id: String,
}

impl TurnWait {
    pub fn new(turn_id: impl Into<String>) -> Self {
        Self { turn_id: turn_id.into() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct TurnCancel {
    pub turn_id: String,
}

impl TurnCancel {
    pub fn new(turn_id: impl Into<String>) -> Self {
        Self { turn_id: turn_id.into() }
    }
}

/// Moves the end of a turn's lease. One that has run out stays so.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct TurnRenew {
    pub turn_id: String,
    pub lease_until_ms: u64,
}

impl TurnRenew {
    pub fn new(turn_id: impl Into<String>, lease_until_ms: u64) -> Self {
        Self { turn_id: turn_id.into(), lease_until_ms }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct TurnSteer {
    pub turn_id: String,
    pub prompt: Content,
}

impl TurnSteer {
    pub fn new(turn_id: impl Into<String>, prompt: impl Into<Content>) -> Self {
        Self { turn_id: turn_id.into(), prompt: prompt.into() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ApprovalAnswer {
    pub approval_id: String,
    pub decision: Decision,
    /// With `deny`: the model is told this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// With `allow_session` or `allow_project`: the `allow` rules to add, such as the request's own.
    /// For a project, those are the default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rules: Option<Vec<String>>,
    /// With `allow`, for a `question` that has a schema: what the user filled in. It is not stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<serde_json::Map<String, serde_json::Value>>,
}

impl ApprovalAnswer {
    pub fn new(approval_id: impl Into<String>, decision: Decision) -> Self {
        Self { approval_id: approval_id.into(), decision, reason: None, rules: None, content: None }
    }
}

/// Lists the requests that are waiting for an answer, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ApprovalList {}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Approvals {
    pub approvals: Vec<PendingApproval>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PendingApproval {
    pub session_id: String,
    #[serde(flatten)]
    pub request: ApprovalRequest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Decision {
    Allow,
    /// Allows that tool, or that exact `shell` command, for the rest of the session. `rules` can allow more.
    AllowSession,
    Deny,
    /// As `allow_session`, and adds the rules, or what widens the sandbox, to the project in config.toml.
    AllowProject,
}
