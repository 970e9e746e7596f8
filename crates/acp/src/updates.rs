//! A session's events, as the updates that an editor shows.

use std::{mem, path::PathBuf};

use agent_client_protocol_schema::v1::{ContentChunk, SessionUpdate, ToolCallStatus};
use turnhouse_client::display;
use turnhouse_protocol::{BlockKind, Content, EventKind, Retry, Role};

use crate::{calls, commands, content};

const NOTE_CHARS: usize = 1000;

/// Translates events one by one, and remembers enough to show each part of a reply only once.
#[derive(Default)]
pub(crate) struct Updates {
    cwd: PathBuf,
    /// What was shown of the reply that is being written.
    text: String,
    thinking: String,
    /// Deltas were missed, so the rest of this reply is shown when it is whole.
    lagged: bool,
    /// The last thing shown is a reply, to which an editor would join the next.
    in_mid_text: bool,
    /// What the provider last said it is doing, such as a download.
    task: String,
}

impl Updates {
    pub(crate) fn new(cwd: PathBuf) -> Self {
        Self { cwd, ..Self::default() }
    }

    /// For a turn that the editor started. Its prompt is left out, as the editor has shown that.
    pub(crate) fn live(&mut self, turn: &str, event: EventKind) -> Vec<SessionUpdate> {
        match event {
            EventKind::TextDelta { text, .. } if !self.lagged => {
                self.text += &text;
                vec![self.say(text)]
            }
            EventKind::ThinkingDelta { text, .. } if !self.lagged => {
                self.thinking += &text;
                vec![thought(text)]
            }
            EventKind::Lagged { replays, .. } => {
                self.lagged = !(replays && self.text.is_empty() && self.thinking.is_empty());
                Vec::new()
            }
            EventKind::Retrying(retry) => vec![self.retrying(retry)],
            EventKind::Notice { message, .. } => vec![self.note(&message)],
            EventKind::Steered { prompt, .. } => self.prompt(prompt),
            EventKind::ModelProgress { task, .. } if task != self.task => {
                let note = self.note(&task);
                self.task = task;
                vec![note]
            }
            EventKind::ToolProgress { call_id, message, .. } => {
                vec![calls::progress(&calls::id(turn, &call_id), &message)]
            }
            stored => self.stored(turn, stored),
        }
    }

    /// For the history of a session that the editor is loading, prompts included.
    pub(crate) fn replay(&mut self, turn: &str, event: EventKind) -> Vec<SessionUpdate> {
        match event {
            EventKind::Message { message, .. } if message.role == Role::User => {
                self.prompt(message.content)
            }
            EventKind::Rewound(rewind) if rewind.files || rewind.conversation => {
                vec![self.note(&display::rewind(&rewind, 0)[0])]
            }
            EventKind::TurnFinished(ending)
                if ending.error.is_none() && !ending.files.is_empty() =>
            {
                vec![commands::offer(Vec::new())]
            }
            EventKind::TurnFinished(ending) => match ending.error {
                Some(error) => vec![self.note(&format!("The turn failed: {error}"))],
                None => Vec::new(),
            },
            stored => self.stored(turn, stored),
        }
    }

    /// Turnhouse's own words, set apart from the model's.
    pub(crate) fn note(&mut self, note: &str) -> SessionUpdate {
        let gap = if self.in_mid_text { "\n\n" } else { "" };
        self.say(format!("{gap}> Turnhouse: {}\n\n", display::one_line(note, NOTE_CHARS)))
    }

    /// The stored events that look the same live and in a replay.
    fn stored(&mut self, turn: &str, event: EventKind) -> Vec<SessionUpdate> {
        match event {
            EventKind::Message { message, .. } if message.role == Role::Assistant => {
                self.reply(turn, &message.content)
            }
            EventKind::ToolStarted { call_id, .. } => {
                vec![calls::status(&calls::id(turn, &call_id), ToolCallStatus::InProgress)]
            }
            EventKind::ToolFinished { call_id, content, is_error, display, .. } => {
                vec![calls::finished(
                    &calls::id(turn, &call_id),
                    content,
                    is_error,
                    display,
                    &self.cwd,
                )]
            }
            EventKind::Compacted(compaction) => vec![self.note(&format!(
                "The history is compacted, from about {} tokens to {}.",
                compaction.tokens_before, compaction.tokens_after
            ))],
            _ => Vec::new(),
        }
    }

    /// Nothing for a message that only holds tools' results.
    fn prompt(&mut self, prompt: Content) -> Vec<SessionUpdate> {
        self.in_mid_text = false;
        let blocks = prompt.into_blocks().into_iter().filter_map(content::for_editor);
        blocks.map(|block| SessionUpdate::UserMessageChunk(ContentChunk::new(block))).collect()
    }

    /// What the deltas left out. The stored message is the truth, if they differ from it.
    fn reply(&mut self, turn: &str, reply: &Content) -> Vec<SessionUpdate> {
        let thoughts = reply.blocks().iter().filter_map(|block| match &block.kind {
            BlockKind::Thinking { thinking, .. } => Some(thinking.as_str()),
            _ => None,
        });
        let thinking = unshown(&String::from_iter(thoughts), &mem::take(&mut self.thinking));
        let mut updates = Vec::from_iter(thinking.map(thought));
        let text = unshown(&reply.text(), &mem::take(&mut self.text));
        updates.extend(text.map(|text| self.say(text)));
        for call in reply.tool_uses() {
            let call =
                calls::requested(&calls::id(turn, &call.id), &call.name, &call.input, &self.cwd);
            updates.push(SessionUpdate::ToolCall(call));
            self.in_mid_text = false;
        }
        self.lagged = false;
        updates
    }

    /// What an editor has been sent cannot be taken back, so a note says that it is discarded.
    fn retrying(&mut self, Retry { attempt, model, error, .. }: Retry) -> SessionUpdate {
        self.thinking.clear();
        self.lagged = false;
        let was_shown = !mem::take(&mut self.text).is_empty();
        let discarded = if was_shown { "The reply above is discarded. " } else { "" };
        let cause = error.detail.unwrap_or(error.message);
        self.note(&format!("{discarded}Attempt {attempt}, with {model}, after: {cause}"))
    }

    fn say(&mut self, text: String) -> SessionUpdate {
        self.in_mid_text = !text.ends_with("\n\n");
        SessionUpdate::AgentMessageChunk(ContentChunk::new(text.into()))
    }
}

fn thought(text: String) -> SessionUpdate {
    SessionUpdate::AgentThoughtChunk(ContentChunk::new(text.into()))
}

/// What must still be shown of a text: its end, or all of it if it differs from the deltas.
fn unshown(whole: &str, shown: &str) -> Option<String> {
    match whole.strip_prefix(shown) {
        Some(rest) => Some(rest.to_owned()).filter(|rest| !rest.is_empty()),
        None if whole.is_empty() || whole.trim() == shown.trim() => None,
        None => Some(format!("\n\n{whole}")),
    }
}
