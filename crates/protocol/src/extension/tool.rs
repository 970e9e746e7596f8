use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Content, Usage, is_false, or_default};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    pub input_schema: Map<String, Value>,
    /// The tool changes nothing. The host believes it only as far as the grant bears it out.
    #[serde(default, skip_serializing_if = "is_false")]
    pub read_only: bool,
    /// Making a call twice is as making it once, so one that failed may be sent again.
    #[serde(default, skip_serializing_if = "is_false")]
    pub idempotent: bool,
    /// A call may run beside others. Otherwise it runs alone.
    #[serde(default, skip_serializing_if = "is_false")]
    pub parallel: bool,
    /// A JSON pointer into the input. Parallel calls with one value there still run in order.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<String>,
    /// Shortens the session's `tool_timeout_ms` for this tool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
}

impl ToolSpec {
    /// `input_schema` is a JSON Schema; anything but an object stands for "any input".
    pub fn new(
        name: impl Into<String>,
        description: impl Into<String>,
        input_schema: Value,
    ) -> Self {
        let input_schema = match input_schema {
            Value::Object(schema) => schema,
            _ => Map::from_iter([("type".to_owned(), "object".into())]),
        };
        Self { name: name.into(), description: description.into(), input_schema, ..Self::default() }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ToolCall {
    /// The name that the sidecar registered, without its id in front.
    pub name: String,
    pub input: Map<String, Value>,
    pub session_id: Option<String>,
    pub call_id: String,
    /// The session's folder.
    pub cwd: PathBuf,
    pub caller: Caller,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Caller {
    /// The session that a client started, which a child agent's is not.
    pub root_session_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_profile: Option<String>,
    /// The call that made this one, or that started the agent which did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_call_id: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolOutput {
    pub content: Content,
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_error: bool,
    /// Shown to clients and kept from the model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub display: Option<Value>,
    /// Ends the turn after this round.
    #[serde(default, skip_serializing_if = "is_false")]
    pub terminate: bool,
    /// The handles of nested calls whose results, kept by reference, are to follow `content`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attach: Vec<String>,
    /// Tokens that the tool spent on a model of its own. Leave out those of its nested calls, which
    /// are counted already.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

impl ToolOutput {
    pub fn new(content: impl Into<Content>) -> Self {
        Self { content: content.into(), ..Self::default() }
    }

    /// A failure that the model is told of.
    pub fn error(content: impl Into<Content>) -> Self {
        Self { is_error: true, ..Self::new(content) }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolProgress {
    /// The JSON-RPC id of the `tool.call` request.
    pub request_id: u64,
    pub message: String,
}

impl ToolProgress {
    pub fn new(request_id: u64, message: impl Into<String>) -> Self {
        Self { request_id, message: message.into() }
    }
}

/// A sidecar's request that these be its tools from the next round on.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ReplaceTools {
    pub tools: Vec<ToolSpec>,
}

impl ReplaceTools {
    pub fn new(tools: Vec<ToolSpec>) -> Self {
        Self { tools }
    }
}
