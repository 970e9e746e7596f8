//! What a model is shown of a session.

mod mending;
pub(crate) mod messages;
#[cfg(test)]
mod tests;

use std::{collections::HashSet, sync::Arc};

use turnhouse_protocol::{Block, BlockKind, Compaction, EventKind, Message, ModelId, Rewind, Role};

use crate::{asking::allowances, size::Size};

const TURN_WAS_BLOCKED: &str =
    "[A guard has kept the last turn from you. Its tools had run, and may have changed files.]";

const SUMMARY_BEFORE: &str = "[A summary of the conversation so far, in place of its messages]";
const SUMMARY_AFTER: &str = "[A summary of the conversation, in place of its older messages. It \
    includes any work already done on the request above; carry on from there.]";
const ACKNOWLEDGEMENT: &str = "Understood.";
/// What a message is reckoned to take, besides its JSON.
const ENTRY_BYTES: usize = 512;
/// With the built-in tools, this stays within the 128 that many servers take.
const MAX_FOUND_TOOLS: usize = 100;

/// A session's messages as the next request will have them, built by observing its stored events.
/// Compaction and refusals take messages out of it, and never out of the store.
#[derive(Clone, Default)]
pub struct History {
    summary: Option<Summary>,
    entries: Vec<StoredMessage>,
    /// The newest turn.
    turn_id: String,
    /// Where that turn's prompt is, which is never summarised away.
    prompt: Option<usize>,
    /// Whether the model has replied in that turn. A summary may have taken the reply's place.
    has_reply: bool,
    /// What came before that turn. Kept once a summary covers some of the turn, to undo that if the
    /// provider refuses it.
    before_turn: Option<Box<Snapshot>>,
    /// What hooks added to the system prompt.
    pub(crate) injected: Option<String>,
    /// The paths of the folders' instructions that its messages have.
    pub(crate) instructed: HashSet<String>,
    /// Those of them that came after the last reply.
    newly_instructed: Vec<String>,
    /// The deferred tools that are on offer, in the order in which they were found.
    pub(crate) found: Vec<String>,
    /// Is added to the next prompt.
    note: Option<String>,
    /// What the user has allowed for the whole session.
    pub(crate) allowed: HashSet<String>,
    /// Whether any of the events was damaged.
    pub(crate) has_gaps: bool,
}

#[derive(Clone)]
struct Snapshot {
    summary: Option<Summary>,
    entries: Vec<StoredMessage>,
}

#[derive(Clone)]
struct Summary {
    text: String,
    /// The first entry is a prompt whose first rounds are in the summary.
    follows_prompt: bool,
}

#[derive(Clone)]
struct StoredMessage {
    message: Arc<Message>,
    author: Option<Arc<ModelId>>,
    size: Size,
}

/// Where a compaction would part the history.
pub(crate) struct Cut {
    /// The earlier summary, which the new one has to cover too.
    pub(crate) summary: Option<String>,
    pub(crate) dropped: Vec<Arc<Message>>,
    /// How many of the newest messages stay.
    pub(crate) kept: usize,
    /// How far from the end the turn's prompt is, if it stays although it is not among those.
    pub(crate) pinned: Option<usize>,
    pub(crate) remaining: Size,
}

impl History {
    /// What comes next is of this turn, and its first message is the turn's prompt.
    pub(crate) fn enter_turn(&mut self, turn_id: &str) {
        if self.turn_id != turn_id {
            turn_id.clone_into(&mut self.turn_id);
            self.prompt = Some(self.entries.len());
            self.before_turn = None;
            self.has_reply = false;
        }
    }

    /// Takes in the session's next stored event. Most kinds change nothing.
    pub fn observe(&mut self, turn_id: &str, event: EventKind) {
        if !event.class().is_history {
            return;
        }
        if let EventKind::Damaged { .. } = event {
            self.has_gaps = true;
            return;
        }
        self.enter_turn(turn_id);
        match event {
            EventKind::TurnFinished(ending) if ending.was_refused() || ending.was_blocked() => {
                if ending.was_blocked() && self.has_reply {
                    self.note = Some(TURN_WAS_BLOCKED.into());
                }
                self.withdraw_turn()
            }
            EventKind::TurnFinished(ending) if ending.was_stopped_by_the_gate() => {
                self.withdraw_unanswered_prompts();
            }
            EventKind::Message { message, model, .. } => {
                if message.role == Role::Assistant {
                    self.has_reply = true;
                    self.newly_instructed.clear();
                }
                let note = self.note.take_if(|_| message.role == Role::User);
                self.entries.push(StoredMessage::new(message, model.map(Arc::new)));
                self.append(note);
            }
            EventKind::Instructed { path, text, .. } => {
                self.instructed.insert(path.clone());
                self.newly_instructed.push(path);
                self.append(Some(text));
            }
            EventKind::Rewound(rewind) if !rewind.conversation && !rewind.restored.is_empty() => {
                self.note = Some(files_were_rewound(&rewind));
            }
            EventKind::ToolsFound { names, .. } => self.add_found(names),
            EventKind::Compacted(compaction) => self.compact(compaction),
            EventKind::Retrying(retry) if retry.drops_thinking => self.drop_thinking(),
            EventKind::Injected { text, .. } => self.injected = Some(text),
            EventKind::ApprovalAnswered { covers, rules, .. } => {
                self.allowed.extend(allowances(covers, rules))
            }
            _ => {}
        }
    }

    /// Takes out the calls and results whose other halves were damaged, since no provider accepts
    /// those. Call it between turns.
    pub fn mend(&mut self) {
        if self.has_gaps {
            let has_opening = self.summary.as_ref().is_some_and(|summary| !summary.follows_prompt);
            self.entries = mending::paired(&self.entries, has_opening);
        }
    }

    /// The messages as `model` may see them; with none, as a hook may.
    pub fn for_model(&self, model: Option<&ModelId>) -> Vec<Arc<Message>> {
        let shown = |entry: &StoredMessage| {
            messages::to_reader(&entry.message, entry.author.as_deref(), model)
        };
        let mut messages: Vec<_> = self.entries.iter().map(shown).collect();
        let Some(Summary { text, follows_prompt }) = &self.summary else { return messages };
        match messages.first_mut() {
            Some(prompt) if *follows_prompt => {
                messages::append(prompt, [Block::text(format!("{SUMMARY_AFTER}\n{text}"))]);
            }
            first => {
                // Many chat templates refuse roles that do not alternate.
                if first.is_some_and(|first| first.role == Role::User) {
                    let reply = vec![Block::text(ACKNOWLEDGEMENT)];
                    messages.insert(0, Message::new(Role::Assistant, reply).into());
                }
                let summary = Message::new(Role::User, format!("{SUMMARY_BEFORE}\n{text}"));
                messages.insert(0, summary.into());
            }
        }
        messages
    }

    /// About how much memory it takes.
    pub fn weight(&self) -> usize {
        let texts = self.allowed.iter().chain(&self.injected).map(String::len).sum::<usize>();
        let undone =
            self.before_turn.iter().flat_map(|before| &before.entries).map(|entry| entry.size);
        (self.size() + undone.sum()).bytes as usize + texts + (self.entries.len() + 1) * ENTRY_BYTES
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.summary.is_none()
    }

    pub(crate) fn has_thinking(&self) -> bool {
        self.entries
            .iter()
            .flat_map(|entry| entry.message.content.blocks())
            .any(messages::is_thinking)
    }

    pub(crate) fn prompt(&self) -> Option<Arc<Message>> {
        Some(self.entries.get(self.prompt?)?.message.clone())
    }

    pub(crate) fn size(&self) -> Size {
        let summary = self.summary.iter().map(|summary| Size::of(&(SUMMARY_AFTER, &summary.text)));
        self.entries.iter().map(|entry| entry.size).chain(summary).sum()
    }

    pub(crate) fn prompt_size(&self) -> Size {
        self.prompt.and_then(|at| self.entries.get(at)).map(|entry| entry.size).unwrap_or_default()
    }

    /// Keeps the prompt, and as many of the newest messages as fit in `wanted`. If none does, the
    /// newest round stays if it fits in `most`. None if nothing would be dropped.
    pub(crate) fn cut(&self, wanted: Size, most: Size) -> Option<Cut> {
        let count = self.entries.len();
        // Where the kept messages begin, and their size. They never begin with a call's result.
        let mut start = count;
        let mut kept = Size::default();
        let mut size = Size::default();
        for (at, entry) in self.entries.iter().enumerate().rev() {
            if Some(at) != self.prompt {
                size = size + entry.size;
            }
            if entry.answers_calls() {
                continue;
            }
            if !size.fits(if start == count { most } else { wanted }) {
                break;
            }
            start = at;
            kept = size;
        }
        let pinned = self.prompt.filter(|at| *at < start);
        let dropped = self.entries[..start].iter().map(|entry| entry.message.clone());
        (start > usize::from(pinned.is_some())).then(|| Cut {
            summary: self.summary.as_ref().map(|summary| summary.text.clone()),
            dropped: dropped.collect(),
            kept: count - start,
            pinned: pinned.map(|at| count - at),
            remaining: kept + self.prompt_size(),
        })
    }

    /// One that is on offer keeps its place, for the sake of the provider's cache.
    fn add_found(&mut self, names: Vec<String>) {
        for name in names {
            if !self.found.contains(&name) {
                self.found.push(name);
            }
        }
        self.found.drain(..self.found.len().saturating_sub(MAX_FOUND_TOOLS));
    }

    /// Adds a text to the newest message.
    fn append(&mut self, text: Option<String>) {
        if let Some((text, entry)) = text.zip(self.entries.last_mut()) {
            messages::append(&mut entry.message, [Block::text(text)]);
            entry.size = Size::of_message(&entry.message);
        }
    }

    fn compact(&mut self, Compaction { summary, kept, pinned, .. }: Compaction) {
        let count = self.entries.len();
        let start = count.saturating_sub(kept);
        let pinned = pinned.and_then(|back| self.entries.get(count.checked_sub(back)?).cloned());
        if let (Some(prompt), Some(_), None) = (self.prompt, &pinned, &self.before_turn) {
            let earlier = self.entries.iter().take(prompt).cloned().collect();
            self.before_turn =
                Some(Snapshot { summary: self.summary.clone(), entries: earlier }.into());
        }
        self.summary = Some(Summary { text: summary, follows_prompt: pinned.is_some() });
        self.prompt = self.prompt.map(|at| at.saturating_sub(start));
        self.entries.splice(..start, pinned);
        self.instructed.clear();
        // A provider signs thinking together with all that came before it, which has now changed.
        self.drop_thinking();
    }

    fn drop_thinking(&mut self) {
        for entry in &mut self.entries {
            if entry.message.content.blocks().iter().any(messages::is_thinking) {
                messages::drop_thinking(&mut entry.message);
                entry.size = Size::of_message(&entry.message);
            }
        }
    }

    /// Sending a refused turn again would have every later one refused too.
    fn withdraw_turn(&mut self) {
        self.instructed.clear();
        match self.before_turn.take() {
            Some(before) => {
                self.summary = before.summary;
                self.entries = before.entries;
            }
            None => self.entries.truncate(self.prompt.unwrap_or(usize::MAX)),
        }
    }

    /// What the gate kept in must not leave with the next turn. Tools' results stay, since a
    /// provider takes no call without its result.
    fn withdraw_unanswered_prompts(&mut self) {
        if !self.has_reply {
            return self.withdraw_turn();
        }
        for path in self.newly_instructed.drain(..) {
            self.instructed.remove(&path);
        }
        let last_reply = self.entries.iter().rposition(|it| it.message.role == Role::Assistant);
        let answered = last_reply.or(self.prompt).map_or(0, |at| at + 1);
        for entry in self.entries.split_off(answered.min(self.entries.len())) {
            let mut results = entry.message.content.blocks().to_vec();
            results.retain(|block| matches!(block.kind, BlockKind::ToolResult { .. }));
            if !results.is_empty() {
                self.entries.push(StoredMessage::new(Message::new(Role::User, results), None));
            }
        }
    }
}

/// The model still has the messages in which it made those changes.
fn files_were_rewound(Rewind { restored, .. }: &Rewind) -> String {
    const MAX_NAMED: usize = 20;
    let more = if restored.len() > MAX_NAMED { " and more" } else { "" };
    let named = restored[..restored.len().min(MAX_NAMED)].join(", ");
    format!(
        "[The user has put files back to an earlier state: {named}{more}. Read them again if you need them.]"
    )
}

impl StoredMessage {
    fn new(message: Message, author: Option<Arc<ModelId>>) -> Self {
        Self { size: Size::of_message(&message), message: message.into(), author }
    }

    fn answers_calls(&self) -> bool {
        let blocks = self.message.content.blocks();
        blocks.iter().any(|block| matches!(block.kind, BlockKind::ToolResult { .. }))
    }
}
