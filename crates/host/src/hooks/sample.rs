//! Made-up events, by which a hook is tried before a turn depends on it.

use std::sync::Arc;

use serde_json::json;
use turnhouse_gate::trust::Hook;
use turnhouse_plugin::dialect::Dialect;
use turnhouse_protocol::{
    Message, Role,
    extension::{HookEvent, HookKind},
};

pub const SESSION: &str = "check";
/// Not ASCII, so that a frame's length in characters is found out if this is sent back.
pub const TEXT: &str = "héllo";

/// An event of the hook's kind, for a tool that its filter names.
pub fn event(Hook { kind, tool, input: filter, .. }: &Hook) -> HookEvent {
    let mut event = HookEvent::new(*kind);
    event.session_id = Some(SESSION.into());
    match kind {
        HookKind::BeforeToolCall | HookKind::AfterToolCall => {
            let name = tool.as_deref().unwrap_or("shell");
            let name = &*Dialect::Synaps.our_name(name).unwrap_or(name.to_owned());
            let text =
                filter.as_ref().and_then(|filter| filter.input_contains.as_deref()).unwrap_or(TEXT);
            let input = match name {
                "shell" => json!({"command": format!("echo {text}")}),
                "write" => json!({"path": text, "content": text}),
                "edit" => json!({"path": text, "old": text, "new": text}),
                "search" => json!({"pattern": text}),
                _ => json!({"path": text}),
            };
            let exact = filter.as_ref().and_then(|filter| filter.input_equals.clone());
            event.tool_name = Some(name.replace(':', "_"));
            event.tool_runtime_name = Some(name.into());
            event.tool_input = exact.or(Some(input));
            event.tool_output = (*kind == HookKind::AfterToolCall).then(|| TEXT.into());
            event.is_error = event.tool_output.as_ref().map(|_| false);
        }
        HookKind::OnSessionStart => {}
        HookKind::OnSessionEnd => {
            event.transcript = Some(vec![Arc::new(Message::new(Role::User, TEXT))])
        }
        _ => event.message = Some(TEXT.into()),
    }
    event.data = match kind {
        HookKind::OnMessageComplete => {
            Some(json!({"content_block_count": 1, "has_tool_use": false}))
        }
        HookKind::BeforeRequest => Some(json!({"model": "script:mock:default", "part": "user"})),
        HookKind::OnCompaction => Some(json!({"source": "manual", "message_count": 1})),
        _ => None,
    };
    event
}
