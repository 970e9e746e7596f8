//! The extension protocol: JSON-RPC 2.0 over a sidecar's stdio, framed by `Content-Length`.

mod command;
mod handshake;
mod hook;
mod nested;
mod provider;
mod question;
mod storage;
mod tool;

pub use command::*;
pub use handshake::*;
pub use hook::*;
pub(crate) use nested::describe_methods as describe_nested_methods;
pub use nested::*;
pub use provider::*;
pub use question::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use storage::*;
pub use tool::*;

pub const VERSION: u32 = 2;

/// Takes a [`ProviderRequest`] and gives a [`Reply`], as `provider.stream` does, but in one piece.
pub const PROVIDER_COMPLETE: &str = "provider.complete";
pub const SHUTDOWN: &str = "shutdown";

/// The notification of a [`StreamEvent`].
pub const STREAM_EVENT: &str = "provider.stream.event";
/// The notification of a [`ToolProgress`].
pub const TOOL_PROGRESS: &str = "tool.progress";
/// The notification of a [`CancelRequest`].
pub const CANCEL_REQUEST: &str = "$/cancelRequest";

crate::methods! {
    "initialize": Initialize => Initialized,
    "provider.stream": ProviderRequest => Reply,
    "provider.models": ListModels => ListedModels,
    "tool.call": ToolCall => ToolOutput,
    "hook.handle": HookEvent => HookAction,
    "command.invoke": InvokeCommand => serde_json::Value,
    "prompt.get": GetPrompt => PromptText,
    "tools.replace": ReplaceTools => (),
    "memory.append": AppendNote => NoteAppended,
    "memory.query": QueryNotes => Notes,
    "config.get": GetConfig => ConfigValue,
    "config.set": SetConfig => Acknowledged,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct CancelRequest {
    pub id: u64,
}

impl CancelRequest {
    pub fn new(id: u64) -> Self {
        Self { id }
    }
}

/// The `data` of a sidecar's JSON-RPC error.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ErrorData {
    pub kind: ErrorKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after_ms: Option<u64>,
    /// With `invalid_request`: what the server objects to, if it says.
    #[serde(default, deserialize_with = "crate::or_default")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blame: Option<Blame>,
    /// The server's own id for the request, for the audit log.
    #[serde(default, deserialize_with = "crate::or_default")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_id: Option<String>,
    /// The server's own code for the error, for the gateway's callers.
    #[serde(default, deserialize_with = "crate::or_default")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    /// The field that the server objects to.
    #[serde(default, deserialize_with = "crate::or_default")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub param: Option<String>,
}

/// The part of a request that a server objects to. It tells the host what is worth changing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Blame {
    /// The definition of the tool with this name.
    Tool(String),
    /// The tools' definitions or their number.
    Tools,
    /// The account, the model or a setting. No change to the conversation would help.
    Settings,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    RateLimited,
    Overloaded,
    Unavailable,
    Auth,
    ContextOverflow,
    InvalidRequest,
    /// The history's thinking blocks were refused, so the host sends it again without them.
    StaleThinking,
    /// The provider will not answer this prompt, by its policy.
    Refused,
    /// The request is `untranslatable`, and the server does not speak the API of its `original`.
    Untranslatable,
    #[default]
    #[serde(other)]
    Other,
}
