//! A turn's tool calls on stderr: each as it starts, its output while it runs, and how it ended.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use console::Style;
use serde_json::Value;
use turnhouse_client::display;
use turnhouse_protocol::{ApprovalRequest, Message};

use super::{changes, screen, terminal};

pub(super) const SUMMARY_CHARS: usize = 120;
const DIFF_LINES: usize = 40;
const LIVE_LINES: usize = 5;
const SUCCESS_LINES: usize = 3;
const FAILURE_LINES: usize = 15;
/// With no live area, a command's output is shown no more often than this.
const LINE_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Calls {
    /// Inputs are shown in words and not as JSON, and so are diffs and the end of a command's output.
    pub(super) is_detailed: bool,
    pub(super) has_live_area: bool,
    /// Those of the last reply, by id.
    calls: HashMap<String, Call>,
    /// The id of the call that has said something last, and what that was.
    progress: Option<(String, String)>,
}

#[derive(Default)]
struct Call {
    summary: String,
    is_a_command: bool,
    /// The user has seen its diff, when they were asked.
    was_previewed: bool,
    last_line_at: Option<Instant>,
}

impl Calls {
    pub(super) fn expect(&mut self, reply: &Message) {
        let calls = reply.content.tool_uses().map(|call| {
            let input = match self.is_detailed {
                true => display::input_summary(&call.input),
                false => serde_json::to_string(&call.input).unwrap_or_default(),
            };
            let is_a_command = ["shell", "command", "process"].contains(&&*call.name);
            (
                call.id.clone(),
                Call { summary: format!("{} {input}", call.name), is_a_command, ..Call::default() },
            )
        });
        self.calls = calls.collect();
    }

    pub(super) fn note_asked(&mut self, request: &ApprovalRequest) {
        if let Some(call) =
            self.calls.get_mut(&request.call_id).filter(|_| request.parent_id.is_none())
        {
            call.was_previewed = request.diff.is_some();
        }
    }

    pub(super) fn started(&self, id: &str, name: &str) {
        let summary = self.calls.get(id).map_or(name, |call| &call.summary);
        terminal::styled_note(
            &format!("> {}", terminal::one_line(summary, SUMMARY_CHARS)),
            Style::new().cyan(),
        );
    }

    pub(super) fn progress(&mut self, id: &str, message: &str) {
        if self.has_live_area {
            self.progress = Some((id.to_owned(), message.to_owned()));
            return;
        }
        let mut shown = message;
        if let Some(call) = self.calls.get_mut(id).filter(|call| call.is_a_command) {
            if call.last_line_at.is_some_and(|at| at.elapsed() < LINE_EVERY) {
                return;
            }
            call.last_line_at = Some(Instant::now());
            shown = last_lines(message, 1).pop().unwrap_or_default();
        }
        terminal::note(format!("  {}", terminal::one_line(shown, SUMMARY_CHARS)));
    }

    pub(super) fn finished(
        &mut self,
        id: &str,
        output: &str,
        is_error: bool,
        display: Option<&Value>,
    ) {
        self.progress.take_if(|(of, _)| of == id);
        let call = self.calls.get(id);
        let is_a_command = call.is_some_and(|call| call.is_a_command);
        let quoted = |count| {
            last_lines(output, count).into_iter().map(|line| quote(line, 4 * SUMMARY_CHARS))
        };
        if is_error && is_a_command && output.trim().contains('\n') {
            terminal::styled_note("  failed:", Style::new().red());
            quoted(FAILURE_LINES).for_each(terminal::note);
        } else if is_error {
            terminal::note(format!("  failed: {}", terminal::one_line(output, 4 * SUMMARY_CHARS)));
        } else if self.is_detailed && is_a_command {
            quoted(SUCCESS_LINES).for_each(|line| terminal::styled_note(&line, Style::new().dim()));
        } else if self.is_detailed
            && call.is_none_or(|call| !call.was_previewed)
            && let Some((path, diff)) =
                display.and_then(|it| it["path"].as_str().zip(it["diff"].as_str()))
        {
            // Other calls may have started since this one did.
            if self.calls.len() > 1 {
                terminal::note(format!("  {}:", terminal::one_line(path, SUMMARY_CHARS)));
            }
            changes::show_diff(diff, DIFF_LINES);
        }
    }

    /// For the live area.
    pub(super) fn live(&self) -> Vec<String> {
        let lines = self.progress.iter().flat_map(|(_, text)| last_lines(text, LIVE_LINES));
        lines.map(|line| terminal::dim(&quote(line, screen::width() - 5))).collect()
    }
}

/// Of a line that was drawn over, as a progress bar is, only how it ended.
fn last_lines(text: &str, count: usize) -> Vec<&str> {
    let lines = text
        .trim_end()
        .lines()
        .rev()
        .filter_map(|line| line.rsplit('\r').find(|it| !it.is_empty()));
    let mut lines = Vec::from_iter(lines.take(count));
    lines.reverse();
    lines
}

fn quote(line: &str, max_chars: usize) -> String {
    let line = console::strip_ansi_codes(line);
    let indent = (line.len() - line.trim_start().len()).min(40);
    format!(
        "  | {}{}",
        " ".repeat(indent),
        terminal::one_line(&line, max_chars.saturating_sub(indent))
    )
}
