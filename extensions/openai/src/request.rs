//! Turnhouse's messages, as a Chat Completions request.

use reqwest::Url;
use serde_json::{Value, json};
use turnhouse_sdk::protocol::{
    Block, BlockKind, Content, ImageSource, Message, Role,
    extension::{Endpoint, ProviderRequest, ToolSpec},
};

pub(crate) fn body(request: &ProviderRequest, endpoint: &Endpoint) -> Value {
    let system =
        request.system_prompt.iter().map(|system| json!({"role": "system", "content": system}));
    let messages: Vec<_> =
        system.chain(request.messages.iter().flat_map(|message| translate(message))).collect();
    let mut body = json!({
        "model": request.model_id,
        "messages": messages,
        "stream": true,
        "stream_options": {"include_usage": true},
    });
    if !request.tools.is_empty() {
        body["tools"] = request.tools.iter().map(tool).collect();
    }
    if let Some(temperature) = request.temperature {
        body["temperature"] = temperature.into();
    }
    if let Some(max_tokens) = request.max_tokens {
        // OpenAI's newer models refuse the old name, and other servers ignore the new one.
        let is_openai = Url::parse(&endpoint.base_url)
            .is_ok_and(|url| url.host_str() == Some("api.openai.com"));
        body[if is_openai { "max_completion_tokens" } else { "max_tokens" }] = max_tokens.into();
    }
    body
}

fn tool(tool: &ToolSpec) -> Value {
    let function = json!({"name": tool.name, "description": tool.description, "parameters": tool.input_schema});
    json!({"type": "function", "function": function})
}

fn translate(message: &Message) -> Vec<Value> {
    match message.role {
        Role::Assistant => assistant(&message.content).into_iter().collect(),
        _ => user(&message.content),
    }
}

/// None for an empty reply, which servers refuse to be sent.
fn assistant(content: &Content) -> Option<Value> {
    let text = content.text();
    let calls: Vec<_> = (content.tool_uses())
        .map(|call| {
            let function = json!({"name": call.name, "arguments": json!(call.input).to_string()});
            json!({"id": call.id, "type": "function", "function": function})
        })
        .collect();
    if calls.is_empty() {
        return (!text.is_empty()).then(|| json!({"role": "assistant", "content": text}));
    }
    let text = Some(text).filter(|text| !text.is_empty());
    Some(json!({"role": "assistant", "content": text, "tool_calls": calls}))
}

/// Each tool result is a message of its own. It can hold only text, so its images come after.
fn user(content: &Content) -> Vec<Value> {
    let (mut messages, mut parts) = (Vec::new(), Vec::new());
    for block in content.blocks() {
        if let BlockKind::ToolResult { tool_use_id, content, .. } = &block.kind {
            messages.push(
                json!({"role": "tool", "tool_call_id": tool_use_id, "content": content.text()}),
            );
            parts.extend(content.blocks().iter().filter_map(image));
        } else {
            parts.extend(
                image(block).or_else(|| Some(json!({"type": "text", "text": block.as_text()?}))),
            );
        }
    }
    let text = content.text_joined("\n\n");
    if parts.iter().any(|part| part["type"] != "text") {
        messages.push(json!({"role": "user", "content": parts}));
    } else if !text.is_empty() {
        messages.push(json!({"role": "user", "content": text}));
    }
    messages
}

fn image(block: &Block) -> Option<Value> {
    let BlockKind::Image { source: ImageSource::Base64 { media_type, data, .. }, .. } = &block.kind
    else {
        return None;
    };
    Some(
        json!({"type": "image_url", "image_url": {"url": format!("data:{media_type};base64,{data}")}}),
    )
}
