//! Messages as plain text, which any model can read with no tools on offer.

use std::sync::Arc;

use serde_json::json;
use turnhouse_home::text;
use turnhouse_protocol::{BlockKind, Content, Message, Role};

use crate::{
    documents::{as_text, with_documents_as_text},
    size::Size,
};

const MIN_PASSAGE_BYTES: usize = 160;

/// The earlier summary and the messages, with their longest passages cut until all of it fits.
pub(super) fn within(room: Size, summary: Option<&str>, messages: &[Arc<Message>]) -> String {
    let earlier = summary.map(|summary| format!("{}\n\n", fit(summary, room / 2)));
    let earlier = earlier.unwrap_or_default();
    let room = room - Size::of(&earlier);
    let passages: Vec<_> = messages.iter().flat_map(|message| passages(message)).collect();
    let mut longest = passages.iter().map(String::len).max().unwrap_or(0);
    loop {
        let cut = passages.iter().map(|passage| shorten(passage, longest));
        let transcript = cut.collect::<Vec<_>>().join("\n\n");
        if Size::of(&transcript).fits(room) || longest <= MIN_PASSAGE_BYTES {
            return earlier + &fit(&transcript, room);
        }
        longest = (longest / 2).min(room.tokens.saturating_mul(4) as usize).max(MIN_PASSAGE_BYTES);
    }
}

/// The text, with as much of its middle left out as it takes.
pub(super) fn fit(text: &str, room: Size) -> String {
    let (mut fitted, mut bytes) = (text.to_owned(), text.len());
    while bytes > 0 && !Size::of(&fitted).fits(room) {
        bytes = (bytes / 8 * 7).min(room.tokens.saturating_mul(4) as usize);
        fitted = shorten(text, bytes);
    }
    fitted
}

fn shorten(text: &str, max_bytes: usize) -> String {
    text::abridged(text, max_bytes, |_| "…".into())
}

fn passages(message: &Message) -> Vec<String> {
    let speaker = if message.role == Role::User { "User" } else { "Assistant" };
    if let Content::Text(text) = &message.content {
        return vec![format!("{speaker}: {text}")];
    }
    let passage = |kind: &BlockKind| match kind {
        BlockKind::Text { text, .. } => Some(format!("{speaker}: {text}")),
        BlockKind::Image { .. } => Some(format!("{speaker}: [an image]")),
        BlockKind::Document(document) => Some(format!("{speaker}: {}", as_text(document))),
        kind => tool_passage(kind),
    };
    message.content.blocks().iter().filter_map(|block| passage(&block.kind)).collect()
}

/// A tool call or its result, as text. None for any other block.
pub(super) fn tool_passage(kind: &BlockKind) -> Option<String> {
    match kind {
        BlockKind::ToolUse(call) => Some(format!("Tool call: {} {}", call.name, json!(call.input))),
        BlockKind::ToolResult { content, is_error, .. } => {
            let kind = if *is_error { "error" } else { "result" };
            Some(format!("Tool {kind}: {}", with_documents_as_text(content).text()))
        }
        _ => None,
    }
}
