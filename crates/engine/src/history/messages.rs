//! Edits to stored messages. A message is shared with the history, so it is copied only if it changes.

use std::sync::Arc;

use turnhouse_protocol::{Block, BlockKind, Content, Message, ModelId};

/// The message as `reader` may see it; with none, as a hook may.
/// `provider_data` goes back only to its own provider, and thinking only to its own model.
pub(super) fn to_reader(
    message: &Arc<Message>,
    author: Option<&ModelId>,
    reader: Option<&ModelId>,
) -> Arc<Message> {
    fn provider(model: &ModelId) -> (&str, &str) {
        (model.plugin(), model.provider())
    }

    let mut message = message.clone();
    if reader.is_some() && author != reader {
        drop_thinking(&mut message);
    }
    if author.map(provider) != reader.map(provider)
        && let Some(blocks) = blocks_if(&mut message, |block| block.provider_data.is_some())
    {
        blocks.iter_mut().for_each(|block| block.provider_data = None);
    }
    message
}

pub(super) fn is_thinking(block: &Block) -> bool {
    match &block.kind {
        BlockKind::Other(block) => {
            block.get("type").is_some_and(|kind| kind == "redacted_thinking")
        }
        kind => matches!(kind, BlockKind::Thinking { .. }),
    }
}

pub(super) fn drop_thinking(message: &mut Arc<Message>) {
    if let Some(blocks) = blocks_if(message, is_thinking) {
        blocks.retain(|block| !is_thinking(block));
    }
}

pub(crate) fn append(message: &mut Arc<Message>, more: impl IntoIterator<Item = Block>) {
    let content = &mut Arc::make_mut(message).content;
    let mut blocks = std::mem::take(content).into_blocks();
    blocks.extend(more);
    *content = blocks.into();
}

/// The message's blocks, to be changed, if it has such a block.
pub(crate) fn blocks_if(
    message: &mut Arc<Message>,
    such: impl Fn(&Block) -> bool,
) -> Option<&mut Vec<Block>> {
    if !message.content.blocks().iter().any(such) {
        return None;
    }
    match &mut Arc::make_mut(message).content {
        Content::Blocks(blocks) => Some(blocks),
        _ => None,
    }
}
