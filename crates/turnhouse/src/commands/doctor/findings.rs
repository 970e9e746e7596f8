//! What `doctor` has found, and how it is shown.

use std::fmt::Display;

use serde::Serialize;
use serde_json::json;

use crate::{failure::Failure, ui::terminal};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Level {
    Ok,
    Warning,
    Problem,
}

#[derive(Serialize)]
struct Finding {
    level: Level,
    subject: String,
    message: String,
}

#[derive(Default)]
pub(super) struct Findings(Vec<Finding>);

impl Findings {
    pub(super) fn add(&mut self, level: Level, subject: &str, message: impl Display) {
        self.0.push(Finding { level, subject: subject.to_owned(), message: message.to_string() });
    }

    pub(super) fn check<T>(
        &mut self,
        subject: &str,
        result: Result<T, impl Display>,
        when_ok: &str,
    ) -> Option<T> {
        match &result {
            Ok(_) => self.add(Level::Ok, subject, when_ok),
            Err(error) => self.add(Level::Problem, subject, error),
        }
        result.ok()
    }

    pub(super) fn count(&self) -> usize {
        self.0.len()
    }

    /// Prints them, and fails if any is a problem.
    pub(super) fn report(self, json: bool) -> Result<(), Failure> {
        let problems = self.0.iter().filter(|finding| finding.level == Level::Problem).count();
        if json {
            terminal::json(&json!({"ok": problems == 0, "findings": self.0}))?;
        } else {
            let label = |level| match level {
                Level::Ok => "ok",
                Level::Warning => "warning",
                Level::Problem => "PROBLEM",
            };
            terminal::columns(self.0.into_iter().map(|finding| {
                vec![label(finding.level).into(), finding.subject, finding.message]
            }))?;
        }
        if problems == 0 { Ok(()) } else { Err(Failure::Unwell(problems)) }
    }
}
