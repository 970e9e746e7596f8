//! A turn's events, as they are shown while it runs.

use std::{
    collections::HashMap,
    io::{self, IsTerminal, Write},
};

use console::Style;
use turnhouse_client::display;
use turnhouse_home::text;
use turnhouse_protocol::{
    ChildEnding, ChildTurn, Costs, Ending, Event, EventKind, Message, Phase, Retry, Role, Source,
    TurnStatus,
};

use super::{progress::Progress, terminal};
use crate::failure::Failure;

const DIFF_LINES: usize = 40;
const SUMMARY_CHARS: usize = 120;

#[derive(Default)]
pub(crate) struct Transcript {
    pub(crate) json: bool,
    /// Stdout gets the turn's structured output, and none of its replies.
    pub(crate) shows_only_output: bool,
    /// Calls are shown in words and not as JSON, and changes to files as diffs.
    pub(crate) is_for_a_chat: bool,
    progress: Option<Progress>,
    /// What was printed of the reply that is being written.
    streamed: String,
    /// Deltas were missed, so the rest of this reply is printed when it is whole.
    lagged: bool,
    in_mid_line: bool,
    /// The input of each call in the last reply, by call id.
    inputs: HashMap<String, String>,
    /// Where the prices of this turn's replies came from.
    cost_sources: Vec<Source>,
}

impl Transcript {
    pub(crate) fn new(json: bool) -> Self {
        Self { json, ..Self::default() }
    }

    pub(crate) fn show(&mut self, event: &Event) -> io::Result<()> {
        if self.json {
            return terminal::json(event);
        }
        if let EventKind::ModelProgress { task, done, total, .. } = &event.kind {
            Progress::show(&mut self.progress, task, *done, *total);
            return Ok(());
        }
        self.progress = None;
        match &event.kind {
            EventKind::TextDelta { text, .. } if !self.lagged => {
                self.streamed += text;
                self.print(text)?;
            }
            EventKind::Lagged { .. } => self.lagged = true,
            EventKind::Message { message, stop_reason, cost_source, .. }
                if message.role == Role::Assistant =>
            {
                self.cost_sources.extend(cost_source.filter(|it| !self.cost_sources.contains(it)));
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
            EventKind::ToolStarted { call_id, name, .. } => {
                let input = self.inputs.remove(call_id).unwrap_or_default();
                let call = terminal::one_line(&format!("{name} {input}"), SUMMARY_CHARS);
                terminal::styled_note(&format!("> {call}"), Style::new().cyan());
            }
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
            EventKind::ToolProgress { message, .. } => {
                terminal::note(format!("  {}", terminal::one_line(message, SUMMARY_CHARS)));
            }
            EventKind::ToolFinished { content, is_error: true, .. } => {
                terminal::note(format!(
                    "  failed: {}",
                    terminal::one_line(&content.text(), 4 * SUMMARY_CHARS)
                ));
            }
            EventKind::ToolFinished { display: Some(display), .. } if self.is_for_a_chat => {
                show_diff(display["diff"].as_str().unwrap_or_default())
            }
            EventKind::TurnStarted { .. } => (self.streamed, self.lagged) = Default::default(),
            EventKind::TurnFinished(ending) => {
                // A workflow's text, a summary and a review's notes are in no reply.
                if ending.rounds == 0 {
                    self.print(&ending.text)?;
                }
                self.end_line()?;
                if let Some(output) = ending.output.as_ref().filter(|_| self.shows_only_output) {
                    terminal::json(output)?;
                }
                self.show_cost(ending);
            }
            _ => {}
        }
        Ok(())
    }

    fn show_cost(&mut self, ending: &Ending) {
        let sources: Vec<_> = self.cost_sources.drain(..).map(|it| format!("the {it}")).collect();
        if ending.cost.is_none() {
            return;
        }
        let mut line =
            terminal::spending(ending.usage, &Costs::of(ending.cost, ending.currency.clone()));
        if !sources.is_empty() {
            line += &format!(", priced by {}", sources.join(" and "));
        }
        terminal::note(line);
    }

    fn retrying(
        &mut self,
        Retry { attempt, delay_ms, model, error, .. }: &Retry,
    ) -> io::Result<()> {
        self.end_line()?;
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
        let (text, streamed) = (message.content.text(), std::mem::take(&mut self.streamed));
        match text.strip_prefix(&streamed) {
            Some(rest) => self.print(rest)?,
            None if text.trim() == streamed.trim() => {}
            None => self.end_line().and_then(|()| self.print(&text))?,
        }
        self.lagged = false;
        let input = |input| {
            if self.is_for_a_chat {
                display::input_summary(input)
            } else {
                serde_json::to_string(input).unwrap_or_default()
            }
        };
        self.inputs =
            message.content.tool_uses().map(|call| (call.id.clone(), input(&call.input))).collect();
        self.end_line()
    }

    /// A pipe gets the text as it is.
    fn print(&mut self, text: &str) -> io::Result<()> {
        if self.shows_only_output {
            return Ok(());
        }
        let mut stdout = io::stdout();
        if stdout.is_terminal() {
            stdout.write_all(terminal::escape_controls(text).as_bytes())?;
        } else {
            stdout.write_all(text.as_bytes())?;
        }
        self.in_mid_line = text.chars().next_back().map_or(self.in_mid_line, |last| last != '\n');
        stdout.flush()
    }

    fn end_line(&mut self) -> io::Result<()> {
        if self.in_mid_line { self.print("\n") } else { Ok(()) }
    }
}

fn show_diff(diff: &str) {
    let mut lines = diff.lines().skip_while(|line| !line.starts_with("@@"));
    for line in lines.by_ref().take(DIFF_LINES) {
        let style = match line.chars().next() {
            Some('+') => Style::new().green(),
            Some('-') => Style::new().red(),
            _ => Style::new().dim(),
        };
        terminal::styled_note(&format!("  {}", text::cut(line, 4 * SUMMARY_CHARS)), style);
    }
    if let left @ 1.. = lines.count() {
        terminal::note(format!("  ({left} more lines)"));
    }
}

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

pub(crate) fn outcome(ending: Ending) -> Result<(), Failure> {
    match (ending.error, ending.status) {
        (Some(error), _) => Err(Failure::Turn(error)),
        (None, TurnStatus::Canceled) => Err(Failure::Canceled),
        (None, _) => Ok(()),
    }
}
