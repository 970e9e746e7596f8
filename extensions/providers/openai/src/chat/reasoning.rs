//! A model's reasoning, from a stream into a thinking block and from there into a request.
//!
//! The block's `provider_data` has the `field` that its text came in, and OpenRouter's `details`.
//! Those are signed, so they are kept on this block to be dropped whenever thinking is.

use serde_json::{Value, json};
use turnhouse_http::{Delta, filled, items};
use turnhouse_sdk::protocol::Block;

/// A server that sends both sends the same text twice.
const FIELDS: [&str; 2] = ["reasoning_content", "reasoning"];
/// Mistral has it among the parts of the reply's text.
const IN_CONTENT: &str = "content";

#[derive(Default)]
pub(crate) struct Reasoning {
    text: String,
    field: Option<&'static str>,
    details: Vec<Value>,
    /// Mistral's, of the text.
    signature: Option<String>,
}

impl Reasoning {
    pub(crate) fn add(&mut self, delta: &Value) -> Delta {
        let mut added = Delta::default();
        let spelled = FIELDS.into_iter().find_map(|field| Some((field, filled(&delta[field])?)));
        if let Some((field, text)) = spelled {
            self.field = Some(field);
            self.text += text;
            added.thinking += text;
        }
        for piece in items(&delta["reasoning_details"]).filter(|piece| piece.is_object()) {
            added.hidden_bytes += piece.to_string().len();
            match self.details.last_mut().filter(|detail| continues(detail, piece)) {
                Some(detail) => join(detail, piece),
                None => self.details.push(piece.clone()),
            }
        }
        added
    }

    /// Takes a `thinking` part of the content, and gives its text.
    pub(crate) fn add_part(&mut self, part: &Value) -> String {
        let thinking = &part["thinking"];
        let inner = items(thinking).filter_map(|inner| inner["text"].as_str());
        let text: String = thinking.as_str().into_iter().chain(inner).collect();
        self.field = Some(IN_CONTENT);
        self.text += &text;
        if let Some(signature) = filled(&part["signature"]) {
            self.signature = Some(signature.to_owned());
        }
        text
    }

    pub(crate) fn into_block(self) -> Option<Block> {
        let mut data = if self.details.is_empty() {
            json!({"field": self.field?})
        } else {
            json!({"details": self.details})
        };
        if let Some(signature) = self.signature {
            data["signature"] = signature.into();
        }
        let mut block = Block::thinking(self.text, "");
        block.provider_data = Some(data);
        Some(block)
    }
}

/// The details hold the text too, so it is sent only in their absence.
pub(crate) fn replay(text: Option<&str>, data: Option<&Value>, message: &mut Value) {
    let data = data.unwrap_or(&Value::Null);
    if let Some(details) = data.get("details") {
        message["reasoning_details"] = details.clone();
    } else if let Some(text) = text.filter(|_| data["field"] == IN_CONTENT) {
        let mut thinking =
            json!({"type": "thinking", "thinking": [{"type": "text", "text": text}]});
        if let Some(signature) = data.get("signature") {
            thinking["signature"] = signature.clone();
        }
        let said = filled(&message["content"]).map(|text| json!({"type": "text", "text": text}));
        message["content"] = [thinking].into_iter().chain(said).collect();
    } else if let Some(text) = text {
        let field = FIELDS.into_iter().find(|field| data["field"] == *field);
        message[field.unwrap_or(FIELDS[0])] = text.into();
    }
}

/// Text and summaries come in fragments, and a signature covers the whole.
fn continues(detail: &Value, piece: &Value) -> bool {
    matches!(piece["type"].as_str(), Some("reasoning.text" | "reasoning.summary"))
        && (detail["type"] == piece["type"] && detail["index"] == piece["index"])
        && filled(&detail["signature"]).is_none()
}

fn join(detail: &mut Value, piece: &Value) {
    for (key, value) in piece.as_object().into_iter().flatten() {
        match (key.as_str(), &mut detail[key], value) {
            ("text" | "summary", Value::String(so_far), Value::String(more)) => *so_far += more,
            (_, _, Value::Null) => {}
            (_, known, _) => *known = value.clone(),
        }
    }
}
