//! A model's reasoning, from a stream into a thinking block and from there into a request.
//!
//! The block's `provider_data` has the `field` that its text came in, and OpenRouter's `details`.
//! Those are signed, so they are kept on this block to be dropped whenever thinking is.

use serde_json::{Value, json};
use turnhouse_http::Delta;
use turnhouse_sdk::protocol::Block;

use crate::{filled, items};

/// A server that sends both sends the same text twice.
const FIELDS: [&str; 2] = ["reasoning_content", "reasoning"];

#[derive(Default)]
pub(crate) struct Reasoning {
    text: String,
    field: Option<&'static str>,
    details: Vec<Value>,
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

    pub(crate) fn into_block(self) -> Option<Block> {
        let data = if self.details.is_empty() {
            json!({"field": self.field?})
        } else {
            json!({"details": self.details})
        };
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
