//! A turn's calls of models and tools, each as a bar from its start to its end.

use std::{collections::HashMap, io};

use turnhouse_protocol::{Event, EventKind, Role, TurnStatus};

use super::terminal;

const CELLS: u64 = 40;

#[derive(Default)]
pub(crate) struct Timeline {
    spans: Vec<Span>,
    /// The places in `spans` of the calls and children that have not ended, by their ids.
    open: HashMap<String, usize>,
    began: u64,
    /// A model is asked right after the event before its reply.
    latest: u64,
    is_asking: bool,
    /// How the turn ended, if not well.
    ending: Option<String>,
}

struct Span {
    label: String,
    start: u64,
    end: Option<u64>,
    has_failed: bool,
}

impl Timeline {
    /// Give it one turn's events, in order.
    pub(crate) fn observe(&mut self, Event { kind, at_ms, .. }: &Event) {
        let Some(now) = *at_ms else { return };
        let mut asked = |label, has_failed| {
            self.spans.push(Span { label, start: self.latest, end: Some(now), has_failed })
        };
        match kind {
            EventKind::Steered { .. } => return,
            EventKind::TurnStarted { .. } => self.began = now,
            EventKind::Message { message, model: Some(model), .. }
                if message.role == Role::Assistant =>
            {
                asked(model.to_string(), false)
            }
            EventKind::Compacted(_) => asked("compaction".into(), false),
            EventKind::Retrying(retry) => {
                asked("model".into(), true);
                self.latest = now.saturating_add(retry.delay_ms);
                return;
            }
            EventKind::ToolStarted { call_id, name, .. } => {
                self.open(call_id, format!("> {name}"), now)
            }
            EventKind::ToolFinished { call_id, is_error, .. } => {
                self.close(call_id, *is_error, now)
            }
            EventKind::ApprovalRequested(request) => {
                self.open(&request.approval_id, "> approval".into(), now)
            }
            EventKind::ApprovalAnswered { approval_id, .. } => self.close(approval_id, false, now),
            EventKind::ChildStarted(child) => {
                let name = child.step.as_ref().or(child.profile.as_ref());
                self.open(
                    &child.child_turn_id,
                    format!(">> {}", name.map_or("child", |name| name)),
                    now,
                )
            }
            EventKind::ChildFinished(ending) => {
                self.close(&ending.child.child_turn_id, ending.error.is_some(), now)
            }
            EventKind::TurnFinished(ending) if ending.status != TurnStatus::Completed => {
                if self.is_asking {
                    asked("model".into(), true);
                }
                let why =
                    ending.error.as_ref().map(|error| format!("failed: {}: {error}", error.code));
                self.ending = Some(why.unwrap_or("was canceled".into()));
            }
            _ => {}
        }
        self.is_asking =
            matches!(kind, EventKind::Message { message, .. } if message.role == Role::User);
        self.latest = now;
    }

    pub(crate) fn print(&self) -> io::Result<()> {
        self.draw()?;
        self.ending.iter().try_for_each(|how| terminal::line(format!("\nThe turn {how}")))
    }

    fn draw(&self) -> io::Result<()> {
        if self.spans.is_empty() {
            return Ok(());
        }
        let length = self.latest.saturating_sub(self.began).max(1);
        let cell = |at: u64| (at.saturating_sub(self.began) * CELLS / length).min(CELLS) as usize;
        let rows = self.spans.iter().map(|Span { label, start, end, has_failed }| {
            let (first, last) =
                (cell(*start).min(CELLS as usize - 1), cell(end.unwrap_or(self.latest)));
            let bar = "·".repeat(first)
                + &(if *has_failed { "░" } else { "█" }).repeat(last.saturating_sub(first).max(1));
            let took =
                end.map_or("running".into(), |end| format!("{} ms", end.saturating_sub(*start)));
            let name = if *has_failed { format!("{label} (failed)") } else { label.clone() };
            [name, format!("{} ms", start.saturating_sub(self.began)), took, bar]
        });
        terminal::line("")?;
        terminal::table(["CALL", "START", "TOOK", "TIME LINE"], rows)
    }

    fn open(&mut self, id: &str, label: String, start: u64) {
        self.open.insert(id.to_owned(), self.spans.len());
        self.spans.push(Span { label, start, end: None, has_failed: false });
    }

    fn close(&mut self, id: &str, has_failed: bool, end: u64) {
        if let Some(span) = self.open.remove(id).map(|at| &mut self.spans[at]) {
            (span.end, span.has_failed) = (Some(end), has_failed);
        }
    }
}
