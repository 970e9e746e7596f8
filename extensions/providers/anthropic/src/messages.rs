//! Turnhouse's messages, in the only shape that the API takes: roles alternate, nothing is empty,
//! and results come first. A message is translated without regard to later ones, so that a longer
//! history starts with the same bytes.

use std::sync::Arc;

use serde_json::{Value, json};
use turnhouse_http::{OutgoingIds, Toolset};
use turnhouse_sdk::protocol::{Block, BlockKind, Content, Message, Role};

pub(crate) fn translate(history: &[Arc<Message>], tools: &Toolset) -> Vec<Value> {
    let mut ids = OutgoingIds::default();
    let mut turns: Vec<(Role, Vec<Value>)> = Vec::new();
    for message in history {
        let mut blocks = blocks(&message.content, tools, &mut ids);
        // A reply that was cut short may end in thinking, which no message may.
        while blocks.pop_if(|block| is_thinking(block)).is_some() {}
        match turns.last_mut() {
            Some((role, earlier)) if *role == message.role => earlier.append(&mut blocks),
            _ if blocks.is_empty() => {}
            _ => turns.push((message.role, blocks)),
        }
    }
    let message = |(role, mut blocks): (Role, Vec<Value>)| {
        blocks.sort_by_key(|block| block["type"] != "tool_result");
        Value::from_iter([("role", json!(role)), ("content", blocks.into())])
    };
    turns.into_iter().map(message).collect()
}

/// None if it is blank.
pub(crate) fn text(text: &str) -> Option<Value> {
    (!text.trim().is_empty()).then(|| json!({"type": "text", "text": text}))
}

pub(crate) fn is_thinking(block: &Value) -> bool {
    matches!(block["type"].as_str(), Some("thinking" | "redacted_thinking"))
}

fn blocks(content: &Content, tools: &Toolset, ids: &mut OutgoingIds) -> Vec<Value> {
    match content {
        Content::Text(plain) => text(plain).into_iter().collect(),
        _ => {
            let blocks = content.blocks().iter();
            blocks.filter_map(|each| Some(marked(block(each, tools, ids)?, each))).collect()
        }
    }
}

/// With the cache mark that a caller has put on the block, if any.
fn marked(mut json: Value, block: &Block) -> Value {
    if let Some(mark) = block.provider_data.as_ref().and_then(|data| data.get("cache_control")) {
        json["cache_control"] = mark.clone();
    }
    json
}

fn block(block: &Block, tools: &Toolset, ids: &mut OutgoingIds) -> Option<Value> {
    match &block.kind {
        BlockKind::Text { text: plain, .. } => text(plain),
        BlockKind::Image { source, .. } => Some(json!({"type": "image", "source": source})),
        BlockKind::Document(document) => {
            let mut block = json!({"type": "document", "source": document.source});
            if let Some(title) = document.title.as_deref().filter(|title| !title.is_empty()) {
                block["title"] = title.into();
            }
            Some(block)
        }
        BlockKind::Thinking { thinking, signature, .. } if !signature.is_empty() => {
            Some(json!({"type": "thinking", "thinking": thinking, "signature": signature}))
        }
        BlockKind::Other(other) => Some(other.clone().into()).filter(is_thinking),
        BlockKind::ToolUse(call) => {
            let id = ids.of_call(&call.id);
            let (name, input) = tools.replayed(call);
            Some(json!({"type": "tool_use", "id": id, "name": name, "input": input}))
        }
        BlockKind::ToolResult { tool_use_id, content, is_error, .. } => {
            Some(result(ids.of_result(tool_use_id), blocks(content, tools, ids), *is_error))
        }
        _ => None,
    }
}

fn result(id: String, mut content: Vec<Value>, is_error: bool) -> Value {
    let mut result = json!({"type": "tool_result", "tool_use_id": id});
    if content.is_empty() {
        content.extend(text("[No output.]"));
    }
    // The API refuses the flag on a result that has more than text.
    if is_error && content.iter().all(|block| block["type"] == "text") {
        result["is_error"] = true.into();
    }
    result["content"] = content.into();
    result
}
