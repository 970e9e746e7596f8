//! What the guards of a request have to do with its `controls`, and with its `original`, which a
//! provider may send in place of the messages that they have seen.

use std::collections::HashSet;

use serde_json::Value;
use turnhouse_protocol::{Block, BlockKind, WireApi, extension::ProviderRequest};

use super::requests::rewritten;

/// What a request has beside its system prompt and its messages, as texts for the guards.
#[derive(Default)]
pub(super) struct OtherTexts {
    of_controls: String,
    /// One for the original's fields, and one for each item of its history. Guards are shown no
    /// tool's definition, here or in a turn.
    of_original: Vec<String>,
}

impl OtherTexts {
    pub(super) fn of(request: &ProviderRequest) -> Self {
        let Some(controls) = &request.controls else { return Self::default() };
        let name = controls.response_format.iter().flat_map(|format| &format.name);
        let free = controls.stop.iter().chain(&controls.prompt_cache_key).chain(name);
        let of_controls = Vec::from_iter(free.map(String::as_str)).join("\n");
        Self { of_controls, of_original: not_in_the_messages(request) }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &String> {
        self.of_original.iter().chain([&self.of_controls]).filter(|text| !text.is_empty())
    }

    /// Takes out whatever still holds what a guard has changed, or holds what none can read.
    pub(super) fn withhold(
        &self,
        request: &mut ProviderRequest,
        any_is_redacted: bool,
        mut is_redacted: impl FnMut(&str) -> bool,
    ) {
        if let Some(controls) = request.controls.as_mut().filter(|_| is_redacted(&self.of_controls))
        {
            // The host cuts the reply at a stop sequence itself.
            controls.stop.clear();
            controls
                .untranslated
                .extend(controls.prompt_cache_key.take().map(|_| "prompt_cache_key".into()));
            controls.response_format.iter_mut().for_each(|format| format.name = None);
        }
        let is_unguarded =
            self.of_original.iter().any(|text| is_redacted(text) || text.contains(";base64,"));
        request.original.take_if(|original| match original.api {
            // Its texts are only in the messages. An `input` of its own is a list of tokens.
            WireApi::Embeddings => is_unguarded || original.fields.contains_key("input"),
            _ => is_unguarded || any_is_redacted,
        });
    }
}

fn not_in_the_messages(request: &ProviderRequest) -> Vec<String> {
    let Some(original) = &request.original else { return Vec::new() };
    let mut shown: HashSet<_> = request.system_prompt.iter().cloned().collect();
    let mut attached = HashSet::new();
    for message in &request.messages {
        rewritten(&message.content, "", &mut |_, text| {
            shown.insert(text.to_owned());
            None
        });
        add_attachments(message.content.blocks(), &mut attached);
    }
    let is_new = |text: &&str| {
        let url = text
            .split_once(";base64,")
            .filter(|(head, _)| attached.contains(head.trim_start_matches("data:")));
        !shown.contains(*text) && !attached.contains(url.map_or(*text, |(_, data)| data))
    };
    let fields = original.fields.iter().filter(|(name, _)| *name != "tools");
    let of_fields =
        fields.flat_map(|(name, value)| [name.as_str()].into_iter().chain(strings(value)));
    let of_items = original.history.iter().map(strings);
    let parts = [of_fields.collect()].into_iter().chain(of_items);
    parts.map(|texts| Vec::from_iter(texts.into_iter().filter(is_new)).join("\n")).collect()
}

/// The data and the media type of each image and PDF.
fn add_attachments<'a>(blocks: &'a [Block], found: &mut HashSet<&'a str>) {
    for block in blocks {
        let source = match &block.kind {
            BlockKind::Image { source, .. } => source,
            BlockKind::Document(document) => &document.source,
            BlockKind::ToolResult { content, .. } => {
                add_attachments(content.blocks(), found);
                continue;
            }
            _ => continue,
        };
        found.extend([source.media_type(), source.base64()]);
    }
}

/// With the names of fields.
fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(name, value)| [vec![name.as_str()], strings(value)].concat())
            .collect(),
        _ => Vec::new(),
    }
}
