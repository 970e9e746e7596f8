use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Environment;
use crate::{Content, Limits, Message, ModelId, Sampling, Usage};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SessionCreate {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelId>,
    /// Tried in order when a call fails for good. By default, those of the config.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback_models: Option<Vec<ModelId>>,
    /// How hard the model should think, such as `low` or `high`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<String>,
    /// The session's folder. By default, the working folder of the connected process.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<Environment>,
    /// Replaces the default system prompt, AGENTS.md included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system: Option<String>,
    /// Is added to the system prompt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub append_system: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sampling: Option<Sampling>,
    /// The only tools that are offered and may run. By default, all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<Limits>,
    /// A `[workspaces.NAME]` of the config, which takes the place of `cwd`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<String>,
    /// Hosts that commands may reach, as in `network` under `[shell]`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow_hosts: Vec<String>,
    /// Absolute paths of further folders that tools may read and write.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub add_dirs: Vec<PathBuf>,
    /// Tools that the client runs itself, when it is sent `tool_requested`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub client_tools: Vec<ClientTool>,
    /// The history that it begins with.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub messages: Vec<Message>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// For the client's own use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Map<String, Value>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ClientTool {
    pub name: String,
    pub description: String,
    pub input_schema: Map<String, Value>,
    /// It changes nothing, so it needs no approval, and may run beside other calls.
    #[serde(default, skip_serializing_if = "crate::is_false")]
    pub read_only: bool,
}

impl ClientTool {
    pub fn new(
        name: impl Into<String>,
        description: impl Into<String>,
        input_schema: Map<String, Value>,
    ) -> Self {
        Self { name: name.into(), description: description.into(), input_schema, read_only: false }
    }
}

/// Answers a `tool_requested`. Only the first answer is taken.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ToolResult {
    pub session_id: String,
    pub call_id: String,
    pub content: Content,
    #[serde(default, skip_serializing_if = "crate::is_false")]
    pub is_error: bool,
}

impl ToolResult {
    pub fn new(
        session_id: impl Into<String>,
        call_id: impl Into<String>,
        content: impl Into<Content>,
    ) -> Self {
        Self {
            session_id: session_id.into(),
            call_id: call_id.into(),
            content: content.into(),
            is_error: false,
        }
    }
}

/// What happens to a call of a tool that is not read-only.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Approval {
    /// It needs an approval, and is denied when nobody can give one.
    #[default]
    Ask,
    /// It runs.
    Auto,
    /// It is denied.
    ReadOnly,
}

impl std::fmt::Display for Approval {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SessionRef {
    pub session_id: String,
}

impl SessionRef {
    pub fn new(session_id: impl Into<String>) -> Self {
        Self { session_id: session_id.into() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SessionGet {
    /// Or the first characters of one, at least four, that no other session has.
    pub session_id: String,
    /// The `next` of the page before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<u64>,
}

impl SessionGet {
    pub fn new(session_id: impl Into<String>) -> Self {
        Self { session_id: session_id.into(), after: None }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SessionInfo {
    pub session_id: String,
    pub model: Option<ModelId>,
    pub cwd: PathBuf,
    #[serde(default)]
    pub approval: Approval,
    /// The start of the first prompt, unless it has been given another.
    pub title: String,
    pub created_at: String,
    /// The time of its newest stored event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub used_at: Option<String>,
    /// The configured workspace that it works in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Map<String, Value>>,
    /// The `seq` of the newest stored event; 0 if there is none.
    pub last_seq: u64,
    /// The turn that is running, then those that are queued.
    pub active_turns: Vec<String>,
    /// The session that started this one as a child agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SessionPage {
    #[serde(flatten)]
    pub info: SessionInfo,
    /// Of the turns that have finished.
    #[serde(default)]
    pub usage: Usage,
    /// Absent if the turns were paid for in more than one currency.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    /// Of `cost`. Absent if the config has prices and names no `currency`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub currency: Option<String>,
    /// One sum for each currency.
    #[serde(default, skip_serializing_if = "crate::Costs::is_empty")]
    pub costs: crate::Costs,
    /// Those of turns that are rewound are left out.
    pub messages: Vec<Message>,
    /// The `seq` of each event on this page that cannot be read, and may have been a message.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub damaged: Vec<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SessionList {
    /// Only this session's children.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_id: Option<String>,
    /// Only the sessions that work in this folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<PathBuf>,
    /// Only those that have each of these words in their title, a prompt or a reply, in any case.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    /// Only those that have a turn running or queued.
    #[serde(default, skip_serializing_if = "crate::is_false")]
    pub active: bool,
    /// The most sessions on a page, from 1 to 200, which is the default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<usize>,
    /// Ends the page after so long, even if it is empty, so that a long search can show its progress.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub within_ms: Option<u64>,
    /// The `next` of the page before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<u64>,
}

/// Changes what is given, and leaves the rest.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SessionUpdate {
    pub session_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// It holds from the next turn. A session that was created `read_only` stays so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
    /// For the client's own use. It replaces any that the session had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Map<String, Value>>,
}

impl SessionUpdate {
    pub fn new(session_id: impl Into<String>) -> Self {
        Self { session_id: session_id.into(), ..Self::default() }
    }
}

/// Newest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Sessions {
    pub sessions: Vec<SessionInfo>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SessionFork {
    pub session_id: String,
    /// The last turn to keep. By default, the last that has finished.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn_id: Option<String>,
}

impl SessionFork {
    pub fn new(session_id: impl Into<String>) -> Self {
        Self { session_id: session_id.into(), turn_id: None }
    }
}

/// Summarises the whole history now. It waits in line, and is recorded, as a turn is.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SessionCompact {
    pub session_id: String,
    /// Writes the summary, in place of the session's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<Environment>,
}

impl SessionCompact {
    pub fn new(session_id: impl Into<String>) -> Self {
        Self { session_id: session_id.into(), model: None, env: None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SessionDelete {
    pub session_id: String,
}

impl SessionDelete {
    pub fn new(session_id: impl Into<String>) -> Self {
        Self { session_id: session_id.into() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SessionSubscribe {
    pub session_id: String,
    /// Stored events up to this `seq` are skipped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<u64>,
    /// This subscriber answers `approval_requested`.
    #[serde(default, skip_serializing_if = "crate::is_false")]
    pub approver: bool,
    /// With `approver`: it also answers requests to widen the sandbox.
    #[serde(default, skip_serializing_if = "crate::is_false")]
    pub widen: bool,
}

impl SessionSubscribe {
    pub fn new(session_id: impl Into<String>, after: u64) -> Self {
        Self { session_id: session_id.into(), after: Some(after), approver: false, widen: false }
    }
}
