//! Where protocol version 1, as Synaps speaks it, differs from version 2.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, value::RawValue};
use turnhouse_protocol::{
    Block, BlockKind, Content,
    extension::{ProviderRequest, ToolOutput},
};
use turnhouse_rpc::Route;

use crate::manifest::Protocol;

pub const INITIALIZE_KEYS: [&str; 5] =
    ["synaps_version", "extension_protocol_version", "plugin_id", "plugin_root", "config"];
pub const TOOL_CALL_KEYS: [&str; 3] = ["name", "input", "session_id"];

/// Its events name no request, but it has only one at a time.
pub(crate) fn route(_method: &str, _params: &RawValue) -> Route {
    Route::Every
}

/// The params, cut down for version 1 to the keys that it knows.
pub fn adapt(protocol: Protocol, params: &impl Serialize, v1_keys: &[&str]) -> Value {
    let mut params = serde_json::to_value(params).unwrap_or_default();
    if let (Protocol::V1, Value::Object(fields)) = (protocol, &mut params) {
        fields.retain(|key, _| v1_keys.contains(&key.as_str()));
    }
    params
}

/// It has no endpoints, effort or schemas, and a tool's result is always a string.
pub(crate) fn simplify(request: &mut ProviderRequest) {
    (request.endpoint, request.effort, request.output_schema) = (None, None, None);
    (request.context_window, request.cache_key) = (None, None);
    let is_in_blocks = |block: &Block| {
        matches!(block.kind, BlockKind::ToolResult { content: Content::Blocks(_), .. })
    };
    for message in
        request.messages.iter_mut().filter(|it| it.content.blocks().iter().any(is_in_blocks))
    {
        let Content::Blocks(blocks) = &mut Arc::make_mut(message).content else { continue };
        for block in blocks {
            if let BlockKind::ToolResult { content, .. } = &mut block.kind {
                *content = content.text().into();
            }
        }
    }
}

/// Any result is text, and only a JSON-RPC error is a failure.
pub(crate) fn tool_output(result: &Value) -> ToolOutput {
    let text = result.as_str().or(result["content"].as_str());
    ToolOutput::new(text.map_or_else(|| result.to_string(), str::to_owned))
}
