//! Anthropic's Messages API.

mod request;

use std::collections::BTreeMap;

use serde_json::{Value, json};
use turnhouse_protocol::{BlockKind, Usage, WireApi, api::ModelEnding};

use crate::{
    api::{Api, Finish, Piece, Relay, append, rename_model},
    error::{ApiError, Dialect},
    request::{Draft, Object},
};

/// The signature of thinking that has none of its provider's.
const UNSIGNED: &str = "turnhouse-unsigned";

#[derive(Default)]
pub(crate) struct Messages {
    /// How many blocks have been begun.
    blocks: usize,
    /// The type of the last of them, until that is stopped.
    open: Option<&'static str>,
    has_lost_a_call: bool,
}

impl Api for Messages {
    const WIRE: WireApi = WireApi::Messages;
    const DIALECT: Dialect = Dialect::Anthropic;

    fn read(body: &Object<'_>, draft: &mut Draft) -> Result<Self, ApiError> {
        request::read(body, draft).map(|()| Self::default())
    }

    fn is_ours(item: &Value) -> bool {
        item["type"] == "thinking" && item["signature"] == UNSIGNED
    }

    fn open(&mut self, model: &str, call_id: &str) -> Vec<Value> {
        let message = json!({
            "id": format!("msg_{call_id}"), "type": "message", "role": "assistant", "model": model,
            "content": [], "stop_reason": null, "stop_sequence": null, "usage": Usage::default(),
        });
        vec![json!({"type": "message_start", "message": message})]
    }

    fn write(&mut self, piece: Piece<'_>) -> Vec<Value> {
        let mut events = Vec::new();
        match piece {
            Piece::Text(text) => {
                self.continue_or_begin("text", json!({"text": ""}), &mut events);
                events.push(self.delta(json!({"type": "text_delta", "text": text})));
            }
            Piece::Thinking(text) => {
                let empty = json!({"thinking": "", "signature": ""});
                self.continue_or_begin("thinking", empty, &mut events);
                events.push(self.delta(json!({"type": "thinking_delta", "thinking": text})));
            }
            Piece::Block(block) => match &block.kind {
                BlockKind::Thinking { signature, .. } if !signature.is_empty() => {
                    self.sign(signature, &mut events);
                }
                // This API cannot say that an input is malformed, and the client would run the call.
                BlockKind::ToolUse(call) if call.input_fault.is_some() => {
                    self.has_lost_a_call = true
                }
                BlockKind::ToolUse(call) => {
                    let empty = json!({"id": call.id, "name": call.name, "input": {}});
                    self.continue_or_begin("tool_use", empty, &mut events);
                    let input = json!(call.input).to_string();
                    events.push(
                        self.delta(json!({"type": "input_json_delta", "partial_json": input})),
                    );
                    self.stop(&mut events);
                }
                _ => {}
            },
        }
        events
    }

    fn close(&mut self, ending: &ModelEnding) -> Vec<Value> {
        let reason = match Finish::of(ending) {
            _ if self.has_lost_a_call => "max_tokens",
            Finish::Complete if ending.stop_reason.as_deref() == Some("stop_sequence") => {
                "stop_sequence"
            }
            Finish::Complete => "end_turn",
            Finish::ToolCalls => "tool_use",
            Finish::Cut => "max_tokens",
            Finish::Refusal => "refusal",
        };
        let mut events = Vec::new();
        self.stop(&mut events);
        let delta = json!({"stop_reason": reason, "stop_sequence": ending.stop_sequence});
        let usage = ending.usage.unwrap_or_default();
        events.push(json!({"type": "message_delta", "delta": delta, "usage": usage}));
        events.push(json!({"type": "message_stop"}));
        events
    }

    fn relay(&mut self, event: &mut Value, model: &str) -> Relay {
        rename_model(event.get_mut("message"), model);
        if event["type"] == "message_stop" { Relay::Last } else { Relay::Now }
    }

    fn fold(events: Vec<Value>) -> Value {
        let (mut message, mut blocks) = (json!({"usage": {}}), BTreeMap::new());
        for mut event in events {
            let index = event["index"].as_u64();
            match event["type"].take().as_str().unwrap_or_default() {
                "message_start" => overlay(&mut message, event["message"].take()),
                "content_block_start" => {
                    overlay(blocks.entry(index).or_default(), event["content_block"].take());
                }
                "content_block_delta" => {
                    add_delta(blocks.entry(index).or_default(), &event["delta"])
                }
                "message_delta" => {
                    overlay(&mut message, event["delta"].take());
                    overlay(&mut message["usage"], event["usage"].take());
                    if let Some(rest) = event.as_object_mut() {
                        rest.retain(|_, it| !it.is_null());
                    }
                    overlay(&mut message, event);
                }
                _ => {}
            }
        }
        for block in blocks.values_mut().filter_map(Value::as_object_mut) {
            let json = block.shift_remove("partial_json");
            if let Some(input) = json.and_then(|it| serde_json::from_str(it.as_str()?).ok()) {
                block.insert("input".into(), input);
            }
        }
        message["content"] = blocks.into_values().collect();
        message
    }
}

impl Messages {
    fn continue_or_begin(&mut self, kind: &'static str, mut empty: Value, events: &mut Vec<Value>) {
        if self.open != Some(kind) {
            self.stop(events);
            empty["type"] = kind.into();
            events.push(json!({"type": "content_block_start", "index": self.blocks, "content_block": empty}));
            self.open = Some(kind);
            self.blocks += 1;
        }
    }

    fn delta(&self, delta: Value) -> Value {
        json!({"type": "content_block_delta", "index": self.blocks - 1, "delta": delta})
    }

    /// Ends the thinking that is open, if any is.
    fn sign(&mut self, signature: &str, events: &mut Vec<Value>) {
        if self.open == Some("thinking") {
            events.push(self.delta(json!({"type": "signature_delta", "signature": signature})));
            self.open = Some("signed thinking");
            self.stop(events);
        }
    }

    fn stop(&mut self, events: &mut Vec<Value>) {
        self.sign(UNSIGNED, events);
        if self.open.take().is_some() {
            events.push(json!({"type": "content_block_stop", "index": self.blocks - 1}));
        }
    }
}

/// Sets each field that `more` has, but replaces no value with null.
fn overlay(object: &mut Value, more: Value) {
    let Value::Object(fields) = more else { return };
    if !object.is_object() {
        *object = json!({});
    }
    for (name, value) in fields {
        if !value.is_null() || object.get(&name).is_none() {
            object[name] = value;
        }
    }
}

/// A delta's fields are named as the block's own are, but for a citation.
fn add_delta(block: &mut Value, delta: &Value) {
    for (name, value) in delta.as_object().into_iter().flatten().filter(|(name, _)| *name != "type")
    {
        match (name.as_str(), value) {
            ("citation", _) => match &mut block["citations"] {
                Value::Array(citations) => citations.push(value.clone()),
                none => *none = json!([value]),
            },
            (_, Value::String(more)) => append(&mut block[name], more),
            _ => block[name] = value.clone(),
        }
    }
}
