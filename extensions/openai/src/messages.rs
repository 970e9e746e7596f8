//! Turnhouse's messages, as Chat Completions messages.

use serde_json::{Value, json};
use turnhouse_http::{OutgoingIds, tool_name, unreadable_image};
use turnhouse_sdk::protocol::{
    Block, BlockKind, Content, ImageSource, Role, extension::ProviderRequest,
};

use crate::{reasoning, server::Server};

const MAX_IMAGE_MIB: usize = 20;

pub(crate) fn translate(request: &ProviderRequest, server: &Server) -> Vec<Value> {
    let mut transcript = Transcript::default();
    if let Some(system) = &request.system_prompt {
        transcript.messages.push(json!({"role": "system", "content": system}));
    }
    for message in &request.messages {
        match message.role {
            Role::Assistant => transcript.add_assistant(&message.content, server),
            _ => transcript.add_user(&message.content),
        }
    }
    transcript.close_user();
    transcript.messages
}

#[derive(Default)]
struct Transcript {
    messages: Vec<Value>,
    /// All that the user has said since the last reply. It goes as one message, since some chat
    /// templates fail unless the roles alternate.
    user_parts: Vec<Value>,
    ids: OutgoingIds,
}

impl Transcript {
    fn add_assistant(&mut self, content: &Content, server: &Server) {
        let text = content.text();
        let calls: Vec<_> = content.blocks().iter().filter_map(|block| self.call(block)).collect();
        // Servers refuse to be sent an empty reply.
        if text.is_empty() && calls.is_empty() {
            return;
        }
        let mut message =
            json!({"role": "assistant", "content": (!text.is_empty()).then_some(text)});
        for block in content.blocks() {
            match &block.kind {
                BlockKind::Thinking { thinking, .. } => {
                    let thinking = Some(thinking.as_str()).filter(|_| server.replays_reasoning);
                    reasoning::replay(thinking, block.provider_data.as_ref(), &mut message);
                }
                BlockKind::Text { .. } => return_extra_content(block, &mut message),
                _ => {}
            }
        }
        if !calls.is_empty() {
            message["tool_calls"] = calls.into();
            server.dialect.adopt_calls(&mut message);
        }
        self.close_user();
        self.messages.push(message);
    }

    fn call(&mut self, block: &Block) -> Option<Value> {
        let BlockKind::ToolUse(call) = &block.kind else { return None };
        let function =
            json!({"name": tool_name(&call.name), "arguments": json!(call.input).to_string()});
        let mut call =
            json!({"id": self.ids.of_call(&call.id), "type": "function", "function": function});
        return_extra_content(block, &mut call);
        Some(call)
    }

    fn add_user(&mut self, content: &Content) {
        if let Content::Text(text) = content {
            self.user_parts.extend(text_part(text));
        }
        for block in content.blocks() {
            match &block.kind {
                BlockKind::Text { text, .. } => self.user_parts.extend(text_part(text)),
                BlockKind::ToolResult { tool_use_id, content, is_error, .. } => {
                    self.add_result(tool_use_id, content, *is_error);
                }
                _ => self.user_parts.extend(image_part(block)),
            }
        }
    }

    /// A tool's message holds only text, so its images go in the user's message that follows.
    fn add_result(&mut self, id: &str, content: &Content, is_error: bool) {
        let id = self.ids.of_result(id);
        let images: Vec<_> = content.blocks().iter().filter_map(image_part).collect();
        let text = match content.text_joined("\n") {
            text if is_error => format!("Error: {text}"),
            text if !text.is_empty() => text,
            _ if images.is_empty() => "[No output.]".into(),
            _ => "[The result is in the next message.]".into(),
        };
        if !images.is_empty() {
            self.user_parts.extend(text_part(&format!("From the tool call {id}:")));
            self.user_parts.extend(images);
        }
        self.messages.push(json!({"role": "tool", "tool_call_id": id, "content": text}));
    }

    fn close_user(&mut self) {
        let parts = std::mem::take(&mut self.user_parts);
        if parts.is_empty() {
            return;
        }
        // A string is the one form that every server takes.
        let texts: Option<Vec<_>> = parts.iter().map(|part| part["text"].as_str()).collect();
        let content = texts.map(|texts| Value::from(texts.join("\n\n"))).unwrap_or(parts.into());
        self.messages.push(json!({"role": "user", "content": content}));
    }
}

fn return_extra_content(block: &Block, into: &mut Value) {
    if let Some(extra) = block.provider_data.as_ref().and_then(|data| data.get("extra_content")) {
        into["extra_content"] = extra.clone();
    }
}

fn text_part(text: &str) -> Option<Value> {
    (!text.is_empty()).then(|| json!({"type": "text", "text": text}))
}

fn image_part(block: &Block) -> Option<Value> {
    let BlockKind::Image { source: ImageSource::Base64 { media_type, data, .. }, .. } = &block.kind
    else {
        return None;
    };
    if let Some(note) = unreadable_image(media_type, data, MAX_IMAGE_MIB) {
        return text_part(&note);
    }
    let url = format!("data:{media_type};base64,{data}");
    Some(json!({"type": "image_url", "image_url": {"url": url}}))
}
