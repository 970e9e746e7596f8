//! Where protocol version 1, as Synaps speaks it, differs from version 2.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, value::RawValue};
use turnhouse_plugin::dialect::{Dialect, Translation};
use turnhouse_protocol::{
    Block, BlockKind, Content,
    extension::{HookEvent, ProviderRequest, ToolOutput},
};
use turnhouse_rpc::Route;

use super::Protocol;

/// The keys of `initialize` that version 1 knows.
pub const INITIALIZE_KEYS: [&str; 5] =
    ["synaps_version", "extension_protocol_version", "plugin_id", "plugin_root", "config"];
/// The keys of `tool.call` that version 1 is sent.
pub const TOOL_CALL_KEYS: [&str; 5] = ["name", "input", "session_id", "cwd", "caller"];

/// The notification that carries a line of a command's output.
pub(crate) const COMMAND_OUTPUT: &str = "command.output";

/// Whether a notification is a command's output. Version 2 has kept these as they were, so they do
/// not name their JSON-RPC request there either.
pub(crate) fn is_command_output(method: &str) -> bool {
    method == COMMAND_OUTPUT || method.starts_with("task.")
}

/// Version 1's events name no request. It runs only one at a time, so they all belong to that one.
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

/// Takes out of a request what version 1 does not know, and turns each tool result into a string.
pub(crate) fn simplify(request: &mut ProviderRequest) {
    request.endpoint = None;
    request.thinking_budget = match request.effort.take().as_deref() {
        None | Some("none" | "off") => request.thinking_budget,
        Some("minimal") => 1024,
        Some("low") => 2048,
        Some("medium") => 4096,
        Some("high") => 16_384,
        Some(_) => 32_768,
    };
    request.output_schema = None;
    request.context_window = None;
    request.cache_key = None;
    let is_in_blocks = |block: &Block| {
        matches!(block.kind, BlockKind::ToolResult { content: Content::Blocks(_), .. })
    };
    // Messages are shared with the history, so only those that have to change are copied.
    for message in request
        .messages
        .iter_mut()
        .filter(|message| message.content.blocks().iter().any(is_in_blocks))
    {
        let Content::Blocks(blocks) = &mut Arc::make_mut(message).content else { continue };
        for block in blocks {
            if let BlockKind::ToolResult { content, .. } = &mut block.kind {
                *content = content.text().into();
            }
        }
    }
}

/// A tool hook's event with the tool and its input as Synaps names them, and the way back for an input that the
/// hook changes. None if Synaps has no such tool.
pub fn translate(event: &HookEvent) -> Option<(HookEvent, Translation)> {
    let (name, input) = event.tool_runtime_name.as_ref().zip(event.tool_input.as_ref())?;
    let translation = Dialect::Synaps.translate(name, input)?;
    let mut event = event.clone();
    event.tool_input = Some(translation.outward(input));
    event.tool_name = Some(translation.name.into());
    event.tool_runtime_name.clone_from(&event.tool_name);
    Some((event, translation))
}

/// Reads a tool's result. In version 1 any result is text, and only a JSON-RPC error is a failure.
pub(crate) fn tool_output(result: &Value) -> ToolOutput {
    let text = result.as_str().or(result["content"].as_str());
    ToolOutput::new(text.map_or_else(|| result.to_string(), str::to_owned))
}
