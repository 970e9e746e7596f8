//! A history that a client brings to a new session. It is stored as one turn that has ended.

use turnhouse_protocol::{BlockKind, Content, Ending, EventKind, Message, Role};

/// A provider would refuse such a history, in every turn to come.
#[derive(Debug, thiserror::Error)]
#[error("messages[{at}] {fault}")]
pub struct InvalidHistory {
    at: usize,
    fault: &'static str,
}

pub(crate) fn check(messages: &[Message]) -> Result<(), InvalidHistory> {
    let mut earlier: Option<&Message> = None;
    for (at, message) in messages.iter().enumerate() {
        if let Some(fault) = fault(message, earlier) {
            return Err(InvalidHistory { at, fault });
        }
        earlier = Some(message);
    }
    match earlier.and_then(|last| last.content.tool_uses().next()) {
        Some(_) => Err(InvalidHistory {
            at: messages.len() - 1,
            fault: "has a tool call, and no result follows",
        }),
        None => Ok(()),
    }
}

fn fault(message: &Message, earlier: Option<&Message>) -> Option<&'static str> {
    let is_reply = message.role == Role::Assistant;
    let blocks = message.content.blocks();
    let mut calls =
        Vec::from_iter(earlier.iter().flat_map(|it| it.content.tool_uses()).map(|call| &call.id));
    let mut results = Vec::new();
    for block in blocks {
        match &block.kind {
            BlockKind::ToolResult { tool_use_id, content, .. }
                if !is_reply && content.blocks().iter().all(|it| it.is_plain()) =>
            {
                results.push(tool_use_id);
            }
            _ if is_reply && turnhouse_host::is_sound(block) || block.is_plain() => {}
            _ => return Some("has a block that is malformed, or that its role cannot have"),
        }
    }
    calls.sort();
    results.sort();
    if is_reply && earlier.is_none_or(|it| it.role != Role::User) {
        Some("is the assistant's, and has to follow one of the user's")
    } else if calls != results {
        Some("must have one result for each tool call of the message before, and no other")
    } else {
        (blocks.is_empty() && message.content.text().trim().is_empty()).then_some("is empty")
    }
}

pub(crate) fn events(messages: Vec<Message>) -> Vec<EventKind> {
    let mut ending = Ending::default();
    let last_reply = messages.iter().rfind(|message| message.role == Role::Assistant);
    ending.text = last_reply.map(|reply| reply.content.text()).unwrap_or_default();
    let prompt =
        messages.first().map_or_else(Content::default, |first| first.content.text().into());
    let opening = [EventKind::turn_queued(prompt), EventKind::turn_started()];
    let history = messages.into_iter().map(EventKind::message);
    opening.into_iter().chain(history).chain([EventKind::TurnFinished(ending)]).collect()
}
