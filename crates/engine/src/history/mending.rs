//! Making a history valid again when some of its messages are lost.

use turnhouse_protocol::{Block, BlockKind, Message, Role};

use super::StoredMessage;

/// The entries without any call that the next one does not answer, or any result that the one before
/// did not ask for. Unless a summary opens the conversation, it has to begin with the user.
pub(super) fn paired(entries: &[StoredMessage], has_opening: bool) -> Vec<StoredMessage> {
    let first_prompt =
        entries.iter().position(|it| it.message.role == Role::User && !it.answers_calls());
    let entries =
        if has_opening { entries } else { &entries[first_prompt.unwrap_or(entries.len())..] };
    let blocks_at = |at: Option<usize>| {
        at.and_then(|at| entries.get(at)).map_or(&[][..], |it| it.message.content.blocks())
    };

    let mend = |(at, entry): (usize, &StoredMessage)| {
        let is_paired = |block: &&Block| match &block.kind {
            BlockKind::ToolUse(_) => {
                blocks_at(Some(at + 1)).iter().any(|result| answers(result, block))
            }
            BlockKind::ToolResult { .. } => {
                blocks_at(at.checked_sub(1)).iter().any(|call| answers(block, call))
            }
            _ => true,
        };
        let blocks = entry.message.content.blocks();
        if blocks.iter().all(|block| is_paired(&block)) {
            return Some(entry.clone());
        }
        let kept: Vec<_> = blocks.iter().filter(is_paired).cloned().collect();
        let has_content = kept.iter().any(|block| !super::messages::is_thinking(block));
        has_content.then(|| {
            StoredMessage::new(Message::new(entry.message.role, kept), entry.author.clone())
        })
    };
    entries.iter().enumerate().filter_map(mend).collect()
}

fn answers(result: &Block, call: &Block) -> bool {
    matches!(
        (&result.kind, &call.kind),
        (BlockKind::ToolResult { tool_use_id, .. }, BlockKind::ToolUse(call)) if *tool_use_id == call.id
    )
}
