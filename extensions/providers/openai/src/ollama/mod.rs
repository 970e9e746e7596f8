//! Ollama's own API. Only here can a client set the context window, and have a prompt that overflows
//! it refused instead of cut.

mod assembly;
pub(crate) mod discovery;

pub(crate) use assembly::OllamaAssembly;
use serde_json::{Value, json};
use turnhouse_http::{FittedTool, OutgoingIds, schema, set_present};
use turnhouse_sdk::protocol::{Block, BlockKind, Content, Controls, Role};

use crate::call::Call;

/// Those of its top-level fields that an option may want to change.
pub(crate) const FIELDS: &[&str] =
    &["format", "keep_alive", "options", "shift", "think", "truncate"];
/// Ollama's own default is 4,096 on most machines, which the tools and one file fill. A model's
/// maximum can take more memory than its weights.
const USUAL_WINDOW: u64 = 32_768;

/// Takes out of `controls` what it honours.
pub(crate) fn body(call: &Call<'_>, controls: &mut Controls) -> Value {
    let request = &call.request;
    let mut body =
        json!({"model": request.model_id, "stream": true, "truncate": false, "shift": false});
    body["messages"] = messages(call).into();
    // A reply that is bound to a schema can call no tool.
    if !request.tools.is_empty() {
        body["tools"] = call.tools.tools().iter().map(FittedTool::as_function).collect();
    } else if let Some(schema) = request.output_schema.as_ref().and_then(schema::for_reply) {
        body["format"] = schema;
        controls.response_format = None;
    } else if controls.response_format.take().is_some() {
        body["format"] = "json".into();
    }
    match request.effort.as_deref() {
        Some("none") => body["think"] = false.into(),
        Some(effort) => body["think"] = effort.into(),
        None => {}
    }
    body["options"] = json!({});
    set_present(
        &mut body["options"],
        [
            ("num_predict", json!(request.max_tokens)),
            ("temperature", json!(request.temperature)),
            ("top_p", json!(controls.top_p.take())),
            ("top_k", json!(controls.top_k.take())),
            ("seed", json!(controls.seed.take())),
            ("frequency_penalty", json!(controls.frequency_penalty.take())),
            ("presence_penalty", json!(controls.presence_penalty.take())),
            ("stop", json!(controls.stop)),
        ],
    );
    body
}

/// Sets `num_ctx` to the window that the host knows. The host knows none if the server could not be
/// asked about the model.
pub(crate) fn set_window(body: &mut Value, known: Option<u64>) {
    let Some(options) = body["options"].as_object_mut() else { return };
    match known {
        Some(window) => {
            options.insert("num_ctx".into(), window.into());
        }
        None => {
            options.entry("num_ctx").or_insert(USUAL_WINDOW.into());
        }
    }
}

fn messages(call: &Call<'_>) -> Vec<Value> {
    let system = call.request.system_prompt.iter();
    let mut messages: Vec<_> =
        system.map(|text| json!({"role": "system", "content": text})).collect();
    let mut ids = OutgoingIds::default();
    // The latest reply's calls, since a template names the tool that a result is from.
    let mut calls = Vec::new();
    for message in &call.request.messages {
        if message.role == Role::Assistant {
            let reply = reply(&message.content, call, &mut ids);
            calls = reply
                .iter()
                .flat_map(|it| turnhouse_http::items(&it["tool_calls"]))
                .cloned()
                .collect();
            messages.extend(reply);
            continue;
        }
        for block in message.content.blocks() {
            let BlockKind::ToolResult { tool_use_id, content, is_error, .. } = &block.kind else {
                continue;
            };
            let id = ids.of_result(tool_use_id);
            let mut result = said_by("tool", content)
                .unwrap_or(json!({"role": "tool", "content": "[No output.]"}));
            if *is_error {
                result["content"] = format!("Error: {}", content.text_joined("\n")).into();
            }
            if let Some(answered) = calls.iter().find(|call: &&Value| call["id"] == id) {
                result["tool_name"] = answered["function"]["name"].clone();
            }
            result["tool_call_id"] = id.into();
            messages.push(result);
        }
        messages.extend(said_by("user", &message.content));
    }
    messages
}

/// None if it has neither text nor a call.
fn reply(content: &Content, call: &Call<'_>, ids: &mut OutgoingIds) -> Option<Value> {
    let mut message = json!({"role": "assistant", "content": content.text()});
    for block in content.blocks().iter().filter(|_| call.server.replays_reasoning) {
        if let BlockKind::Thinking { thinking, .. } = &block.kind {
            message["thinking"] = thinking.as_str().into();
        }
    }
    let calls = content.tool_uses().map(|tool_use| {
        let (name, input) = call.tools.replayed(tool_use);
        json!({"id": ids.of_call(&tool_use.id), "function": {"name": name, "arguments": input}})
    });
    let calls: Vec<_> = calls.collect();
    if calls.is_empty() {
        return Some(message).filter(|message| message["content"] != "");
    }
    message["tool_calls"] = calls.into();
    Some(message)
}

/// None if it has neither text nor an image.
fn said_by(role: &str, content: &Content) -> Option<Value> {
    let image = |block: &Block| match &block.kind {
        BlockKind::Image { source, .. } => Some(Value::from(source.base64())),
        _ => None,
    };
    let images: Vec<_> = content.blocks().iter().filter_map(image).collect();
    // It has no place for a PDF, whatever the config says.
    let documents = content.blocks().iter().filter_map(|block| match &block.kind {
        BlockKind::Document(document) => document.text.clone(),
        _ => None,
    });
    let texts: Vec<_> = documents.chain([content.text_joined("\n\n")]).collect();
    let mut message = json!({"role": role, "content": texts.join("\n\n")});
    if images.is_empty() {
        return Some(message).filter(|message| message["content"] != "");
    }
    message["images"] = images.into();
    Some(message)
}
