//! What a follow-up has from the jobs before it in its session. All of it is in the queue, so any worker can go on.

use turnhouse_protocol::{Block, BlockKind, EventKind, Message, Role};

use crate::{
    error::QueueError,
    job::JobResult,
    queue::{Claim, Cursor, Queue, Selection},
};

const UNKNOWN_RESULT: &str = "The turn was interrupted, so it is not known whether this call ran.";

/// The earlier jobs that have begun, oldest first.
pub(super) struct Earlier(Vec<JobResult>);

impl Earlier {
    pub(super) async fn of(
        queue: &Queue,
        Claim { lease, thread, .. }: &Claim,
    ) -> Result<Self, QueueError> {
        let mut results = Vec::new();
        if *thread != lease.job_id {
            let jobs = queue
                .list(&Selection { thread: Some(thread.clone()), ..Selection::default() })
                .await?;
            for job in jobs
                .into_iter()
                .rev()
                .filter(|job| job.state.has_ended() && job.session_id.is_some())
            {
                results.extend(queue.results(&[job.job_id]).await?);
            }
        }
        Ok(Self(results))
    }

    pub(super) fn session_on(&self, machine: &str) -> Option<&str> {
        self.0.last().filter(|last| last.machine.as_deref() == Some(machine))?.session_id.as_deref()
    }

    /// The commit that the session began from, and the last diff that is known.
    pub(super) fn files(&self) -> (Option<&str>, Option<&str>) {
        let outcomes = || self.0.iter().rev().map(|result| &result.outcome);
        (
            outcomes().find_map(|it| it.commit.as_deref()),
            outcomes().find_map(|it| it.diff.as_deref()),
        )
    }

    /// The ids of those that came after that diff.
    pub(super) fn with_unknown_changes(&self) -> impl Iterator<Item = &str> {
        self.0.iter().rev().take_while(|it| it.outcome.diff.is_none()).map(|it| &*it.job_id)
    }

    /// The history for a new session.
    pub(super) async fn messages(&self, queue: &Queue) -> Result<Vec<Message>, QueueError> {
        let mut history = Vec::new();
        // What a provider or a hook has refused is not sent again, as in the first session.
        for job in self
            .0
            .iter()
            .filter(|it| !it.outcome.ending.was_refused() && !it.outcome.ending.was_blocked())
        {
            let (mut cursor, mut messages) = (Cursor::default(), Vec::new());
            while let events = queue.events(&job.job_id, &mut cursor).await?
                && !events.is_empty()
            {
                for event in events {
                    match event.kind {
                        // Only its last attempt counts.
                        EventKind::TurnQueued { .. } => messages.clear(),
                        EventKind::Message { message, .. } => messages.push(message),
                        _ => {}
                    }
                }
            }
            history.extend(mended(messages));
        }
        Ok(history)
    }
}

/// One turn's messages, as a provider takes them however the turn ended.
fn mended(mut messages: Vec<Message>) -> Vec<Message> {
    let is_a_prompt = |message: &mut Message| {
        let is_a_result = |block: &Block| matches!(block.kind, BlockKind::ToolResult { .. });
        message.role == Role::User && !message.content.blocks().iter().any(is_a_result)
    };
    // A prompt with no reply may be one that the gate kept from leaving.
    while messages.pop_if(is_a_prompt).is_some() {}
    let open_calls = messages.last().into_iter().flat_map(|last| last.content.tool_uses());
    let results = Vec::from_iter(
        open_calls.map(|call| Block::tool_result(&call.id, UNKNOWN_RESULT.into(), true)),
    );
    if !results.is_empty() {
        messages.push(Message::new(Role::User, results));
    }
    messages.retain(|message| {
        !message.content.blocks().is_empty() || !message.content.text().trim().is_empty()
    });
    messages
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_that_was_cut_short_leaves_no_open_call_and_no_unanswered_prompt() {
        let prompt = Message::new(Role::User, "do it");
        let call =
            Message::new(Role::Assistant, vec![Block::tool_use("1", "shell", Default::default())]);
        let result =
            Message::new(Role::User, vec![Block::tool_result("1", UNKNOWN_RESULT.into(), true)]);
        let whole = vec![prompt.clone(), call.clone(), result];
        assert_eq!(mended(vec![prompt.clone()]), []);
        assert_eq!(mended(vec![prompt, call]), whole);
        assert_eq!(mended(whole.clone()), whole);
    }
}
