//! A PDF gets its text as it enters a conversation, so that hooks and every model can read it.

use std::{borrow::Cow, path::Path};

use turnhouse_home::text;
use turnhouse_protocol::{Block, BlockKind, Content, Document, Message};
use turnhouse_workspace::pdf;

use crate::size::json_bytes;

const UNREADABLE: &str = "[It cannot be read";

/// Fills in the text of each PDF that has none, keeping the content within `max_bytes`.
/// Gives a notice for each that cannot be read.
pub(crate) async fn read(content: &mut Content, max_bytes: usize, scratch: &Path) -> Vec<String> {
    let mut notices = Vec::new();
    if !content.blocks().iter().any(is_document) {
        return notices;
    }
    let mut room = max_bytes.saturating_sub(json_bytes(content));
    let Content::Blocks(blocks) = content else { return notices };
    for block in blocks {
        let BlockKind::Document(document @ Document { text: None, .. }) = &mut block.kind else {
            continue;
        };
        let text = match pdf::contents(document.source.base64(), scratch).await {
            Ok(contents) => {
                document.pages = Some(contents.pages);
                // Half, since JSON's escapes take room too.
                text::abridged(&contents.text, room / 2, |bytes| {
                    format!("{bytes} bytes are left out, to keep within max_frame_bytes.")
                })
            }
            Err(error) => {
                notices.push(format!("the text of {} cannot be read: {error}", name(document)));
                format!("{UNREADABLE}: {error}.]")
            }
        };
        room = room.saturating_sub(json_bytes(&text));
        document.text = Some(text);
    }
    notices
}

/// As [`read`], for each message of a history.
pub(crate) async fn read_all(
    messages: &mut [Message],
    max_bytes: usize,
    scratch: &Path,
) -> Vec<String> {
    let mut notices = Vec::new();
    for message in messages {
        notices.extend(read(&mut message.content, max_bytes, scratch).await);
    }
    notices
}

pub(crate) fn name(document: &Document) -> String {
    match &document.title {
        Some(title) => format!("the PDF {title:?}"),
        None => "a PDF".to_owned(),
    }
}

/// What a model has of a PDF that it gets `as_text`.
pub(crate) fn what_remains(document: &Document) -> &'static str {
    match document.text.as_deref().unwrap_or_default() {
        "" => "nothing of it, as it has no text that can be read",
        text if text.starts_with(UNREADABLE) => "nothing of it",
        text if text.contains(pdf::GAP) => "only its text, and some pages' cannot be read",
        _ => "only its text",
    }
}

/// What stands in for a PDF where only text will do.
pub(crate) fn as_text(document: &Document) -> String {
    match document.text.as_deref().unwrap_or_default() {
        "" => format!("[There is no text in {}. It may be a scan.]", name(document)),
        text => format!("\n[The text of {}:]\n{text}", name(document)),
    }
}

pub(crate) fn with_documents_as_text(content: &Content) -> Cow<'_, Content> {
    if !content.blocks().iter().any(is_document) {
        return Cow::Borrowed(content);
    }
    let plain = |block: &Block| match &block.kind {
        BlockKind::Document(document) => Block::text(as_text(document)),
        _ => block.clone(),
    };
    Cow::Owned(Vec::from_iter(content.blocks().iter().map(plain)).into())
}

fn is_document(block: &Block) -> bool {
    matches!(block.kind, BlockKind::Document(_))
}
