//! Made-up input for a tool or a hook.

use std::sync::Arc;

use serde_json::{Map, Value, json};
use turnhouse_engine::schema;
use turnhouse_gate::trust::Hook;
use turnhouse_protocol::{
    Message, Role,
    extension::{HookEvent, HookKind},
};

pub(super) const SESSION: &str = "check";
/// Not ASCII, so that a frame's length in characters is found out if this is sent back.
pub(super) const TEXT: &str = "héllo";
const MAX_DEPTH: usize = 8;

/// The smallest input that the schema asks for. `None` if what is made up does not satisfy it.
pub(super) fn input(schema: &Map<String, Value>) -> Option<Map<String, Value>> {
    let validator = schema::compile(schema).ok()?;
    let root = Value::from(schema.clone());
    let mut budget = 1000;
    match value(&root, &root, 0, &mut budget) {
        made if !validator.is_valid(&made) => None,
        Value::Object(input) => Some(input),
        _ => None,
    }
}

/// `budget` counts values, since references can multiply them.
fn value(schema: &Value, root: &Value, depth: usize, budget: &mut usize) -> Value {
    if depth > MAX_DEPTH || *budget == 0 {
        return Value::Null;
    }
    *budget -= 1;
    let given = ["/examples/0", "/const", "/enum/0", "/default"];
    if let Some(given) = given.iter().find_map(|at| schema.pointer(at)) {
        return given.clone();
    }
    let mut inner = |schema: &Value| value(schema, root, depth + 1, budget);
    let referred = schema["$ref"].as_str().and_then(|to| root.pointer(to.strip_prefix('#')?));
    if let Some(other) = referred.or(schema.pointer("/anyOf/0")).or(schema.pointer("/oneOf/0")) {
        return inner(other);
    }
    let unstated = if depth == 0 || schema["properties"].is_object() { "object" } else { "string" };
    match schema["type"].as_str().or(schema["type"][0].as_str()).unwrap_or(unstated) {
        "object" => {
            let keys =
                schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
            keys.map(|key| (key, inner(&schema["properties"][key]))).collect()
        }
        "array" => json!([inner(&schema["items"])]),
        "integer" | "number" => schema.get("minimum").cloned().unwrap_or(json!(1)),
        "boolean" => false.into(),
        "string" => TEXT.into(),
        _ => Value::Null,
    }
}

/// An event of the hook's kind, for a tool that its filter names.
pub(super) fn event(Hook { kind, tool, input: filter }: &Hook) -> HookEvent {
    let mut event = HookEvent::new(*kind);
    event.session_id = Some(SESSION.into());
    match kind {
        HookKind::BeforeToolCall | HookKind::AfterToolCall => {
            let name = tool.as_deref().filter(|name| *name != "bash").unwrap_or("shell");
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
        HookKind::OnCompaction => Some(json!({"source": "manual", "message_count": 1})),
        _ => None,
    };
    event
}
