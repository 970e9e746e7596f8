//! Stored messages, made valid for a model other than the one that they were written with.

use std::sync::Arc;

use turnhouse_gate::audit::Loss;
use turnhouse_host::Route;
use turnhouse_protocol::{Block, BlockKind, Content, Message, ModelId};

use crate::{
    attachments::{Filter, Losses},
    context::tool_passage,
    rejection::Exclusion,
};

/// `provider_data` goes back only to its own provider, and thinking only to its own model.
pub(crate) fn to_reader(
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

/// Takes out of the messages what the model cannot take, and gives what the call loses.
pub(crate) fn fit(
    messages: &mut [Arc<Message>],
    model: &ModelId,
    route: &Route,
    rejected: &Exclusion,
    wants_tools: bool,
) -> Losses {
    let mut losses = Filter::new(model, route, rejected).apply(messages);
    if !route.takes_tools() {
        messages.iter_mut().for_each(tools_to_text);
        if wants_tools {
            losses.kinds.insert(0, Loss::Tools);
            losses.notices.push(format!("{model} takes no tools, so it is offered none"));
        }
    }
    losses
}

pub(crate) fn is_thinking(block: &Block) -> bool {
    match &block.kind {
        BlockKind::Other(block) => {
            block.get("type").is_some_and(|kind| kind == "redacted_thinking")
        }
        kind => matches!(kind, BlockKind::Thinking { .. }),
    }
}

pub(crate) fn drop_thinking(message: &mut Arc<Message>) {
    if let Some(blocks) = blocks_if(message, is_thinking) {
        blocks.retain(|block| !is_thinking(block));
    }
}

/// For a model that has no syntax for calls and results.
fn tools_to_text(message: &mut Arc<Message>) {
    let is_tool =
        |block: &Block| matches!(block.kind, BlockKind::ToolUse(_) | BlockKind::ToolResult { .. });
    for block in blocks_if(message, is_tool).into_iter().flatten() {
        if let Some(passage) = tool_passage(&block.kind) {
            *block = Block::text(format!("[{passage}]"));
        }
    }
}

pub(crate) fn append(message: &mut Arc<Message>, more: impl IntoIterator<Item = Block>) {
    let content = &mut Arc::make_mut(message).content;
    let mut blocks = std::mem::take(content).into_blocks();
    blocks.extend(more);
    *content = blocks.into();
}

/// Copies a message that is shared only if it has such a block.
fn blocks_if(message: &mut Arc<Message>, such: impl Fn(&Block) -> bool) -> Option<&mut Vec<Block>> {
    if !message.content.blocks().iter().any(such) {
        return None;
    }
    match &mut Arc::make_mut(message).content {
        Content::Blocks(blocks) => Some(blocks),
        _ => None,
    }
}
