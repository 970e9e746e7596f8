//! Takes out of a request what its model cannot take.

use std::sync::Arc;

use turnhouse_gate::audit::Loss;
use turnhouse_protocol::{Block, BlockKind, Message, ModelId};

use super::{
    attachments::{Filter, Losses},
    exclusions::Exclusion,
    transcript::tool_passage,
};
use crate::{history::messages::blocks_if, model::Route};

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
