//! Turnhouse's messages, as Chat Completions messages. However a history came to be, it is sent in a
//! shape that the server takes.

use serde_json::{Value, json};
use turnhouse_http::{OutgoingIds, data_url, file_name};
use turnhouse_sdk::protocol::{Block, BlockKind, Content, Document, Role};

use super::reasoning;
use crate::{call::Call, dialect::Dialect};

/// Wherever these are served, their chat templates have the rules of Mistral's API.
const MISTRAL_MODELS: [&str; 7] =
    ["mistral", "mixtral", "ministral", "magistral", "devstral", "codestral", "pixtral"];
/// Stands for the reply that a cancel, a failure or a steering prompt came in place of.
const BRIDGE: &str = "I have the results.";

pub(super) fn translate(call: &Call<'_>) -> Vec<Value> {
    let model = call.request.model_id.to_lowercase();
    let is_like_mistral = call.server.dialect == Dialect::Mistral
        || call.quirks.is_like_mistral
        || MISTRAL_MODELS.iter().any(|name| model.contains(name));
    let ids = if is_like_mistral { OutgoingIds::short() } else { OutgoingIds::default() };
    let mut transcript =
        Transcript { call, is_like_mistral, messages: Vec::new(), user_parts: Vec::new(), ids };
    if let Some(system) = &call.request.system_prompt {
        transcript.messages.push(json!({"role": "system", "content": system}));
    }
    for message in &call.request.messages {
        match message.role {
            Role::Assistant => transcript.add_assistant(&message.content),
            _ => transcript.add_user(&message.content),
        }
    }
    transcript.close_user();
    transcript.messages
}

struct Transcript<'a> {
    call: &'a Call<'a>,
    is_like_mistral: bool,
    messages: Vec<Value>,
    /// All that the user has said since the last reply. It goes as one message, since some chat
    /// templates fail unless the roles alternate.
    user_parts: Vec<Value>,
    ids: OutgoingIds,
}

impl Transcript<'_> {
    fn add_assistant(&mut self, content: &Content) {
        let text = content.text();
        let calls: Vec<_> = content.blocks().iter().filter_map(|it| self.tool_call(it)).collect();
        // Servers refuse to be sent an empty reply.
        if text.is_empty() && calls.is_empty() {
            return;
        }
        let mut message =
            json!({"role": "assistant", "content": (!text.is_empty()).then_some(text)});
        let replays = self.call.server.replays_reasoning || self.call.quirks.is_like_deepseek;
        for block in content.blocks() {
            match &block.kind {
                BlockKind::Thinking { thinking, .. } => {
                    let thinking = Some(thinking.as_str()).filter(|_| replays);
                    reasoning::replay(thinking, block.provider_data.as_ref(), &mut message);
                }
                BlockKind::Text { .. } => return_extra_content(block, &mut message),
                _ => {}
            }
        }
        if !calls.is_empty() {
            message["tool_calls"] = calls.into();
        }
        self.close_user();
        self.push_reply(message);
    }

    /// Fills in what the server demands of a reply, and lacks if another model wrote it or its
    /// thinking has been dropped.
    fn push_reply(&mut self, mut message: Value) {
        let dialect = self.call.server.dialect;
        let fill = |field: &mut Value, stand_in: Value| {
            if field.is_null() {
                *field = stand_in;
            }
        };
        if dialect == Dialect::DeepSeek || self.call.quirks.is_like_deepseek {
            fill(&mut message["reasoning_content"], json!(""));
        }
        if dialect == Dialect::Gemini
            && let Some(first) = message.pointer_mut("/tool_calls/0")
        {
            let signature = json!({"thought_signature": "skip_thought_signature_validator"});
            fill(&mut first["extra_content"], json!({"google": signature}));
        }
        self.messages.push(message);
    }

    fn tool_call(&mut self, block: &Block) -> Option<Value> {
        let BlockKind::ToolUse(call) = &block.kind else { return None };
        let (name, input) = self.call.tools.replayed(call);
        let function = json!({"name": name, "arguments": Value::from(input).to_string()});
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
                _ => self.user_parts.extend(self.attachment(block)),
            }
        }
    }

    /// A tool's message holds only text, so its attachments go in the user's message that follows.
    fn add_result(&mut self, id: &str, content: &Content, is_error: bool) {
        let id = self.ids.of_result(id);
        let attachments: Vec<_> =
            content.blocks().iter().filter_map(|it| self.attachment(it)).collect();
        let text = match content.text_joined("\n") {
            text if is_error => format!("Error: {text}"),
            text if !text.is_empty() => text,
            _ if attachments.is_empty() => "[No output.]".into(),
            _ => "[The result is in the next message.]".into(),
        };
        if !attachments.is_empty() {
            self.user_parts.extend(text_part(&format!("From the tool call {id}:")));
            self.user_parts.extend(attachments);
        }
        self.messages.push(json!({"role": "tool", "tool_call_id": id, "content": text}));
    }

    fn close_user(&mut self) {
        let parts = std::mem::take(&mut self.user_parts);
        if parts.is_empty() {
            return;
        }
        if self.is_like_mistral && self.messages.last().is_some_and(|last| last["role"] == "tool") {
            self.push_reply(json!({"role": "assistant", "content": BRIDGE}));
        }
        // A string is the one form that every server takes.
        let texts: Option<Vec<_>> = parts.iter().map(|part| part["text"].as_str()).collect();
        let content = texts.map(|texts| Value::from(texts.join("\n\n"))).unwrap_or(parts.into());
        self.messages.push(json!({"role": "user", "content": content}));
    }

    fn attachment(&self, block: &Block) -> Option<Value> {
        match &block.kind {
            BlockKind::Image { source, .. } => Some(image_part(data_url(source))),
            BlockKind::Document(document) => Some(self.document_part(document)),
            _ => None,
        }
    }

    fn document_part(&self, document: &Document) -> Value {
        let (url, name) = (data_url(&document.source), file_name(document));
        match self.call.server.dialect {
            Dialect::Gemini => image_part(url),
            Dialect::Mistral => {
                json!({"type": "document_url", "document_url": url, "document_name": name})
            }
            _ => json!({"type": "file", "file": {"filename": name, "file_data": url}}),
        }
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

fn image_part(url: String) -> Value {
    json!({"type": "image_url", "image_url": {"url": url}})
}
