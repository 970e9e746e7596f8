//! What a running tool may ask of the host, all but `user.ask` with the permission `tools.invoke`. On
//! the wire each also has `request_id`, the JSON-RPC id of the `tool.call` that is being served.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{AskUser, ToolOutput, ToolSpec, UserAnswer};
use crate::is_false;

crate::methods! {
    "tools.list": ListTools => ListedTools,
    "tools.start": StartTool => StartedTool,
    "tools.wait": WaitTool => NestedResult,
    "tools.poll": PollTool => PolledTool,
    "tools.cancel": CancelTool => Acknowledged,
    "tools.dispose": DisposeTool => Acknowledged,
    "tools.read_result": ReadResult => ResultPage,
    "tools.release_result": ReleaseResult => Acknowledged,
    "user.ask": AskUser => UserAnswer,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ListTools {
    /// The `next` of the page before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ListedTools {
    pub tools: Vec<ToolSpec>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct StartTool {
    pub name: String,
    #[serde(default)]
    pub input: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
    /// The result stays in the host, to be read in pages or attached to the caller's own.
    #[serde(default, skip_serializing_if = "is_false")]
    pub by_reference: bool,
}

impl StartTool {
    pub fn new(name: impl Into<String>, input: Map<String, Value>) -> Self {
        Self { name: name.into(), input, timeout_ms: None, by_reference: false }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NestedResult {
    #[serde(flatten)]
    pub output: ToolOutput,
    /// The content is in the host, under the call's handle, and its text has this many bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reference_bytes: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PolledTool {
    pub done: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<NestedResult>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ReadResult {
    pub handle: String,
    /// In bytes: 0, or the `next` of a page.
    #[serde(default)]
    pub offset: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<usize>,
}

impl ReadResult {
    pub fn new(handle: impl Into<String>, offset: usize) -> Self {
        Self { handle: handle.into(), offset, limit: None }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ResultPage {
    pub text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Acknowledged {}

macro_rules! with_a_handle {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
        #[non_exhaustive]
        pub struct $name {
            pub handle: String,
        }

        impl $name {
            pub fn new(handle: impl Into<String>) -> Self {
                Self { handle: handle.into() }
            }
        }
    )*};
}

with_a_handle! {
    /// The handle is also the call's id in the audit log.
    StartedTool,
    WaitTool,
    PollTool,
    CancelTool,
    /// Cancels the call if it is running, and frees its handle.
    DisposeTool,
    /// Frees a result that was kept by reference.
    ReleaseResult,
}
