//! A turn's events, as they are shown while it runs.

use std::io::{self, IsTerminal};

use console::Style;
use turnhouse_client::display;
use turnhouse_protocol::{
    ApprovalRequest, BlockKind, ChildEnding, ChildTurn, Costs, Ending, Event, EventKind, Message,
    Phase, Retry, Role, Source, TurnStatus,
};

use super::{
    calls::{Calls, SUMMARY_CHARS},
    progress::TaskProgress,
    reply::Reply,
    screen, terminal,
};
use crate::failure::Failure;

/// Prints a turn's events: replies on stdout, and all else on stderr.
///
/// It remembers what it has streamed, so that a reply ends up whole even if deltas were missed.
#[derive(Default)]
pub(crate) struct Transcript {
    pub(crate) json: bool,
    /// Stdout gets the turn's structured output, and none of its replies.
    pub(crate) shows_only_output: bool,
    is_for_a_chat: bool,
    calls: Calls,
    reply: Reply,
    progress: Option<TaskProgress>,
    /// What was printed of the reply that is being written.
    streamed: String,
    /// The last line of its thinking, which is printed when that is whole. None if it has had no deltas.
    thinking: Option<String>,
    /// Deltas were missed, so the rest of this reply is printed when it is whole.
    lagged: bool,
    /// The tokens of the last request and its reply, and the most that the model takes.
    context: Option<(u64, Option<u64>)>,
    /// Where the prices of this turn's replies came from.
    cost_sources: Vec<Source>,
}

impl Transcript {
    pub(crate) fn for_a_run(json: bool) -> Self {
        Self::new(json, false)
    }

    pub(crate) fn for_a_chat(json: bool) -> Self {
        Self::new(json, true)
    }

    /// A blank one with the same settings.
    pub(crate) fn fresh(&self) -> Self {
        Self {
            shows_only_output: self.shows_only_output,
            ..Self::new(self.json, self.is_for_a_chat)
        }
    }

    fn new(json: bool, is_for_a_chat: bool) -> Self {
        let mut this = Self { json, is_for_a_chat, ..Self::default() };
        // A pager at the end of a pipe has the screen to itself.
        let has_live_area =
            this.is_typed_at() || !json && screen::is_capable() && io::stdout().is_terminal();
        this.calls.has_live_area = has_live_area;
        this.calls.is_detailed = is_for_a_chat || has_live_area;
        this.reply = Reply::new(has_live_area);
        this
    }

    pub(crate) fn is_for_a_chat(&self) -> bool {
        self.is_for_a_chat
    }

    /// Whether the user can type while it is shown.
    pub(super) fn is_typed_at(&self) -> bool {
        self.is_for_a_chat && !self.json && io::stdin().is_terminal() && screen::is_capable()
    }

    pub(super) fn shows_children(&self) -> bool {
        self.calls.is_detailed && !self.json
    }

    pub(super) fn note_asked(&mut self, request: &ApprovalRequest) {
        self.calls.note_asked(request);
    }

    /// The lines of the live area.
    pub(super) fn live(&mut self) -> io::Result<Vec<String>> {
        if !self.calls.has_live_area || self.progress.is_some() {
            return Ok(Vec::new());
        }
        let thinking = self.thinking.iter().filter(|line| !line.is_empty());
        let thinking =
            thinking.map(|line| terminal::dim(&thought(terminal::last_chars(line, 1000))));
        Ok([thinking.collect(), self.reply.live()?, self.calls.live()].concat())
    }

    /// Of a child agent's events, only its calls and its own children are shown.
    pub(super) fn show_child_event(&mut self, event: &Event) {
        let lines = match &event.kind {
            EventKind::Message { message, .. } => Vec::from_iter(
                message
                    .content
                    .tool_uses()
                    .map(|it| format!("> {} {}", it.name, display::input_summary(&it.input))),
            ),
            EventKind::ChildStarted(child) => vec![format!("{} started", label(child))],
            _ => Vec::new(),
        };
        for line in lines {
            terminal::styled_note(
                &format!("    {}", terminal::one_line(&line, SUMMARY_CHARS)),
                Style::new().dim(),
            );
        }
    }

    pub(crate) fn show(&mut self, event: &Event) -> io::Result<()> {
        if self.json {
            return terminal::json(event);
        }
        if let EventKind::ModelProgress { task, done, total, .. } = &event.kind {
            screen::erase();
            TaskProgress::show(&mut self.progress, task, *done, *total);
            return Ok(());
        }
        self.progress = None;
        match &event.kind {
            EventKind::TextDelta { text, .. } if !self.lagged => {
                self.end_thinking();
                self.streamed += text;
                self.print(text)?;
            }
            EventKind::ThinkingDelta { text, .. } => self.think(text),
            EventKind::Lagged { replays, .. } => {
                self.lagged = !(*replays && self.streamed.is_empty())
            }
            EventKind::Message {
                message, stop_reason, cost_source, usage, context_window, ..
            } if message.role == Role::Assistant => {
                if let Some(source) = cost_source
                    && !self.cost_sources.contains(source)
                {
                    self.cost_sources.push(*source);
                }
                let tokens = usage.map(|usage| usage.all_input_tokens() + usage.output_tokens);
                self.context = tokens.map(|tokens| (tokens, *context_window));
                self.complete(message)?;
                match stop_reason.as_deref() {
                    Some("max_tokens" | "length") => {
                        terminal::note("note: the reply was cut at the model's token limit")
                    }
                    Some("repetition") => {
                        terminal::note("note: the reply was stopped, since it repeated itself")
                    }
                    _ => {}
                }
            }
            EventKind::Retrying(retry) => self.retrying(retry)?,
            EventKind::Compacted(compaction) => terminal::note(format!(
                "note: the history is compacted, from about {} tokens to {}",
                compaction.tokens_before, compaction.tokens_after
            )),
            EventKind::Notice { message, .. } => terminal::note(format!("note: {message}")),
            EventKind::ToolStarted { call_id, name, .. } => self.calls.started(call_id, name),
            EventKind::Stage { name, revision: 0, .. } => terminal::note(format!("stage: {name}")),
            EventKind::Stage { name, revision, .. } => {
                terminal::note(format!("stage: {name}, revision {revision}"))
            }
            EventKind::ChildStarted(child) if is_stage(child) => {
                terminal::note(format!("  in session {}", child.child_session_id))
            }
            EventKind::ChildFinished(ending) if is_stage(&ending.child) => {}
            EventKind::ChildStarted(child) => {
                terminal::note(format!(
                    "  {} started, in session {}",
                    label(child),
                    child.child_session_id
                ));
            }
            EventKind::ChildFinished(ChildEnding { child, status, kept, .. }) => {
                let how = match status {
                    TurnStatus::Completed if *kept => "is kept from an earlier run",
                    TurnStatus::Completed => "finished",
                    TurnStatus::Canceled => "was canceled",
                    _ => "failed",
                };
                terminal::note(format!("  {} {how}", label(child)));
            }
            EventKind::ToolProgress { nested: Some(call), .. } if call.phase == Phase::Started => {}
            EventKind::ToolProgress { call_id, message, .. } => {
                self.calls.progress(call_id, message)
            }
            EventKind::ToolFinished { call_id, content, is_error, display, .. } => {
                self.calls.finished(call_id, &content.text(), *is_error, display.as_ref());
            }
            EventKind::Instructed { path, .. } => {
                terminal::note(format!("  with the instructions in {path}"))
            }
            EventKind::TurnStarted { .. } => {
                self.streamed.clear();
                self.lagged = false;
            }
            EventKind::TurnFinished(ending) => {
                // A workflow's text, a summary and a review's notes are in no reply.
                if ending.rounds == 0 {
                    self.print(&ending.text)?;
                }
                self.end_thinking();
                self.reply.finish()?;
                if let Some(output) = ending.output.as_ref().filter(|_| self.shows_only_output) {
                    terminal::json(output)?;
                }
                self.sum_up(ending);
            }
            _ => {}
        }
        Ok(())
    }

    /// The files that the turn has changed, how full the context is, and what it has cost.
    fn sum_up(&mut self, ending: &Ending) {
        if let Some(changed) = display::changed_files(ending) {
            let hint =
                if self.is_for_a_chat { " (/diff shows it, /undo takes it back)" } else { "" };
            terminal::note(changed + hint);
        }
        let context =
            self.context.take().filter(|_| self.calls.is_detailed).map(|context| match context {
                (tokens, Some(window)) => format!(
                    "context {tokens} of {window} tokens ({}%)",
                    tokens * 100 / window.max(1)
                ),
                (tokens, None) => format!("context {tokens} tokens"),
            });
        let sources: Vec<_> = self.cost_sources.drain(..).map(|it| format!("the {it}")).collect();
        let cost = ending.cost.map(|_| {
            let spent =
                terminal::spending(ending.usage, &Costs::of(ending.cost, ending.currency.clone()));
            if sources.is_empty() {
                spent
            } else {
                format!("{spent}, priced by {}", sources.join(" and "))
            }
        });
        if let Some(line) =
            context.into_iter().chain(cost).reduce(|first, second| format!("{first}; {second}"))
        {
            terminal::styled_note(&line, Style::new().dim());
        }
    }

    fn think(&mut self, text: &str) {
        if !self.calls.is_detailed {
            return;
        }
        let open = self.thinking.get_or_insert_default();
        *open += text;
        let whole = String::from_iter(open.drain(..open.rfind('\n').map_or(0, |at| at + 1)));
        for line in whole.lines().filter(|line| !line.trim().is_empty()) {
            terminal::styled_note(&thought(line), Style::new().dim());
        }
    }

    fn end_thinking(&mut self) {
        if self.thinking.is_some() {
            self.think("\n");
        }
    }

    fn retrying(
        &mut self,
        Retry { attempt, delay_ms, model, error, .. }: &Retry,
    ) -> io::Result<()> {
        self.end_thinking();
        self.reply.finish()?;
        self.lagged = false;
        let was_shown = !std::mem::take(&mut self.streamed).is_empty() && !self.shows_only_output;
        let discarded = if was_shown { "the reply above is discarded; " } else { "" };
        let cause =
            terminal::one_line(error.detail.as_ref().unwrap_or(&error.message), SUMMARY_CHARS);
        let seconds = *delay_ms as f64 / 1000.0;
        terminal::note(format!(
            "note: {discarded}attempt {attempt}, with {model}, in {seconds:.1} s: {cause}"
        ));
        Ok(())
    }

    /// Prints what the deltas left out. The stored message is the truth, if they differ from it.
    fn complete(&mut self, message: &Message) -> io::Result<()> {
        if self.thinking.is_none() && self.streamed.is_empty() {
            for block in message.content.blocks() {
                if let BlockKind::Thinking { thinking, .. } = &block.kind {
                    self.think(&format!("{thinking}\n"));
                }
            }
        }
        self.end_thinking();
        self.thinking = None;
        let text = message.content.text();
        let streamed = std::mem::take(&mut self.streamed);
        match text.strip_prefix(&streamed) {
            Some(rest) => self.print(rest)?,
            None if text.trim() == streamed.trim() => {}
            None => self.reply.finish().and_then(|()| self.print(&text))?,
        }
        self.lagged = false;
        self.calls.expect(message);
        self.reply.finish()
    }

    fn print(&mut self, text: &str) -> io::Result<()> {
        if self.shows_only_output { Ok(()) } else { self.reply.push(text) }
    }
}

fn thought(line: &str) -> String {
    format!("~ {}", terminal::escape_controls(line))
}

/// Whether the child is a stage of `turnhouse task`: neither a tool call nor a workflow started it.
fn is_stage(child: &ChildTurn) -> bool {
    child.call_id.is_none() && child.step.is_none()
}

fn label(ChildTurn { step, profile, .. }: &ChildTurn) -> String {
    let label = match (step, profile) {
        (Some(step), _) => format!("step {step}"),
        (None, Some(profile)) => format!("agent {profile}"),
        (None, None) => "agent".to_owned(),
    };
    terminal::one_line(&label, SUMMARY_CHARS)
}

/// A turn's ending as the command's result.
pub(crate) fn outcome(ending: Ending) -> Result<(), Failure> {
    match (ending.error, ending.status) {
        (Some(error), _) => Err(Failure::Turn(error)),
        (None, TurnStatus::Canceled) => Err(Failure::Canceled),
        (None, _) => Ok(()),
    }
}
