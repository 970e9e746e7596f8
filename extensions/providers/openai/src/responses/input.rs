//! Turnhouse's messages, as the items of a Responses request.

use serde_json::{Value, json};
use turnhouse_http::{OutgoingIds, data_url, file_name};
use turnhouse_sdk::protocol::{Block, BlockKind, Content, Role};

use crate::call::Call;

pub(super) fn translate(call: &Call<'_>) -> Vec<Value> {
    let (mut items, mut ids) = (Vec::new(), OutgoingIds::default());
    for message in &call.request.messages {
        match message.role {
            Role::Assistant => items.extend(reply(&message.content, call, &mut ids)),
            _ => items.extend(results_and_prompt(&message.content, &ids)),
        }
    }
    items
}

/// The server holds a reasoning item and what followed it together by their ids, and refuses either
/// without the other. So the ids go back only with the reasoning.
fn reply(content: &Content, call: &Call<'_>, ids: &mut OutgoingIds) -> Vec<Value> {
    let mut items = Vec::new();
    if let Content::Text(text) = content {
        items.extend(message(text, &Value::Null, None));
    }
    let has_reasoning = content.blocks().iter().any(|block| reasoning(block).is_some());
    for block in content.blocks() {
        let data = block.provider_data.as_ref().unwrap_or(&Value::Null);
        let item_id = data.get("id").filter(|_| has_reasoning);
        items.extend(match &block.kind {
            BlockKind::Text { text, .. } => {
                let own = text.strip_prefix(super::assembly::BETWEEN_MESSAGES).unwrap_or(text);
                message(own, &data["phase"], item_id)
            }
            BlockKind::ToolUse(tool_use) => {
                let (name, input) = call.tools.replayed(tool_use);
                let mut item = json!({
                    "type": "function_call",
                    "call_id": ids.of_call(&tool_use.id),
                    "name": name,
                    "arguments": Value::from(input).to_string(),
                });
                if let Some(id) = item_id {
                    item["id"] = id.clone();
                }
                Some(item)
            }
            _ => reasoning(block).cloned(),
        });
    }
    // A reply that was cut short may end in reasoning.
    while items.pop_if(|item| item["type"] == "reasoning").is_some() {}
    items
}

fn reasoning(block: &Block) -> Option<&Value> {
    block.provider_data.as_ref()?.get("reasoning_item")
}

fn message(text: &str, phase: &Value, id: Option<&Value>) -> Option<Value> {
    let mut item = json!({"type": "message", "role": "assistant", "content": text});
    if let Some(id) = id {
        item["id"] = id.clone();
        item["status"] = "completed".into();
        item["content"] = json!([{"type": "output_text", "text": text, "annotations": []}]);
    }
    if !phase.is_null() {
        item["phase"] = phase.clone();
    }
    (!text.is_empty()).then_some(item)
}

fn results_and_prompt(content: &Content, ids: &OutgoingIds) -> Vec<Value> {
    let result = |block: &Block| {
        let BlockKind::ToolResult { tool_use_id, content, is_error, .. } = &block.kind else {
            return None;
        };
        let (id, output) = (ids.of_result(tool_use_id), output(content, *is_error));
        Some(json!({"type": "function_call_output", "call_id": id, "output": output}))
    };
    let mut items: Vec<_> = content.blocks().iter().filter_map(result).collect();
    let parts = parts(content);
    if !parts.is_empty() {
        items.push(json!({"type": "message", "role": "user", "content": parts}));
    }
    items
}

/// A string where that is enough, since other servers take nothing else.
fn output(content: &Content, is_error: bool) -> Value {
    let mut parts = parts(content);
    if parts.iter().any(|part| part["type"] != "input_text") {
        if is_error {
            parts.splice(..0, text_part("Error:"));
        }
        return parts.into();
    }
    match content.text_joined("\n") {
        text if is_error => format!("Error: {text}").into(),
        text if text.is_empty() => "[No output.]".into(),
        text => text.into(),
    }
}

fn parts(content: &Content) -> Vec<Value> {
    let part = |block: &Block| match &block.kind {
        BlockKind::Text { text, .. } => text_part(text),
        BlockKind::Image { source, .. } => {
            Some(json!({"type": "input_image", "image_url": data_url(source), "detail": "auto"}))
        }
        BlockKind::Document(document) => {
            let (name, url) = (file_name(document), data_url(&document.source));
            Some(json!({"type": "input_file", "filename": name, "file_data": url}))
        }
        _ => None,
    };
    match content {
        Content::Text(text) => text_part(text).into_iter().collect(),
        _ => content.blocks().iter().filter_map(part).collect(),
    }
}

fn text_part(text: &str) -> Option<Value> {
    (!text.is_empty()).then(|| json!({"type": "input_text", "text": text}))
}
