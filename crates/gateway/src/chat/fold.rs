//! From the chunks of a chat completion to the whole of it.

use serde_json::{Value, json};

use crate::api::append;

/// The strings of a delta that come whole. Any other is a piece, to be added to those before it.
const WHOLE: [&str; 6] = ["role", "id", "type", "name", "format", "finish_reason"];

pub(super) fn fold(chunks: Vec<Value>) -> Value {
    let (mut body, mut choice) = (json!({"usage": null}), json!({"index": 0}));
    let mut message = json!({"role": "assistant", "content": null});
    for chunk in chunks {
        let Value::Object(mut fields) = chunk else { continue };
        if let Some(Value::Array(choices)) = fields.remove("choices")
            && let Some(Value::Object(more)) = choices.into_iter().next()
        {
            for (name, value) in more {
                match name.as_str() {
                    "delta" if value.is_object() => merge(&mut message, value, true),
                    "delta" => {}
                    _ => merge(&mut choice[name], value, false),
                }
            }
        }
        for (name, value) in fields.into_iter().filter(|(_, value)| !value.is_null()) {
            body[name] = value;
        }
    }
    let calls = message.get_mut("tool_calls").and_then(Value::as_array_mut);
    let has_calls = calls.is_some();
    for call in calls.into_iter().flatten().filter_map(Value::as_object_mut) {
        call.shift_remove("index");
    }
    if message["content"].as_str().is_none_or(str::is_empty) {
        message["content"] = if has_calls { Value::Null } else { "".into() };
    }
    choice["message"] = message;
    body["object"] = "chat.completion".into();
    body["choices"] = Value::Array(vec![choice]);
    body
}

/// Lists grow, but an item with the `index` of an earlier one goes on with that.
fn merge(into: &mut Value, more: Value, is_piece: bool) {
    match (into, more) {
        (_, Value::Null) => {}
        (Value::Object(into), Value::Object(more)) => {
            for (name, value) in more {
                let is_whole = WHOLE.contains(&name.as_str());
                if !(is_whole && value == "") {
                    merge(into.entry(name).or_insert(Value::Null), value, is_piece && !is_whole);
                }
            }
        }
        (Value::Array(into), Value::Array(more)) => {
            for item in more {
                let is_same = |known: &&mut Value| {
                    // Some servers give every call the index 0.
                    let id = item["id"].as_str().filter(|id| !id.is_empty());
                    known["index"] == item["index"]
                        && (item["index"].is_number() || item["function"].is_object())
                        && id.is_none_or(|id| known["id"] == id)
                };
                match into.iter_mut().rfind(is_same) {
                    Some(known) => merge(known, item, is_piece),
                    None => into.push(item),
                }
            }
        }
        (into, Value::String(text)) if is_piece => append(into, &text),
        (into, more) => *into = more,
    }
}
