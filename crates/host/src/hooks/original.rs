//! What the guards of a request have to do with its `original`, which a provider may send in place
//! of the messages that they have seen.

use std::collections::HashSet;

use serde_json::{Value, json};
use turnhouse_protocol::{WireApi, extension::ProviderRequest};

/// The original's strings that are not in the messages: one text for its fields, and one for each
/// item of its history. Guards are shown no tool's definition, here or in a turn.
pub(super) fn other_texts(request: &ProviderRequest) -> Vec<String> {
    let Some(original) = &request.original else { return Vec::new() };
    let translated = json!([request.system_prompt, request.messages]);
    let shown: HashSet<_> = strings([&translated]).collect();
    let is_new = |text: &&str| {
        let data = text.split_once(";base64,").filter(|(head, _)| is_data_url(head));
        !shown.contains(data.map_or(*text, |(_, data)| data))
    };
    let fields = original.fields.iter().filter(|(name, _)| *name != "tools");
    let parts = [fields.map(|(_, value)| value).collect()]
        .into_iter()
        .chain(original.history.iter().map(|item| vec![item]));
    let texts = parts.map(|values| Vec::from_iter(strings(values).filter(is_new)).join("\n"));
    texts.filter(|text| !text.is_empty()).collect()
}

/// Takes the original away if it still holds what a guard has changed, or what none can read.
pub(super) fn withhold_if_unguarded(
    request: &mut ProviderRequest,
    any_is_redacted: bool,
    others_are_redacted: bool,
) {
    request.original.take_if(|original| match original.api {
        // Its texts are only in the messages. An `input` of its own is a list of tokens.
        WireApi::Embeddings => others_are_redacted || original.fields.contains_key("input"),
        _ => any_is_redacted,
    });
}

fn is_data_url(head: &str) -> bool {
    ["data:image/", "data:application/pdf"].iter().any(|start| head.starts_with(start))
        && head.len() < 32
}

fn strings<'a>(values: impl IntoIterator<Item = &'a Value>) -> impl Iterator<Item = &'a str> {
    let mut pending = Vec::from_iter(values);
    pending.reverse();
    std::iter::from_fn(move || {
        loop {
            match pending.pop()? {
                Value::String(text) => return Some(text.as_str()),
                Value::Array(items) => pending.extend(items.iter().rev()),
                Value::Object(fields) => pending.extend(fields.values().rev()),
                _ => {}
            }
        }
    })
}
