//! A request for approval as the user is shown it, and what their answer means.

use console::Style;
use turnhouse_client::display::{self, reveal};
use turnhouse_protocol::{
    ApprovalRequest,
    api::{ApprovalAnswer, Decision},
};

use super::{changes, screen, terminal};

pub(crate) const PLAN_PROMPT: &str = "Go ahead? [y]es, say what to change, or [N]o: ";
pub(crate) const HOW_TO_ANSWER: &str =
    "Answer with one of the letters. To refuse and say why, type the reason.";
const YES: [&str; 8] = ["y", "yes", "yeah", "yep", "ok", "okay", "sure", "accept"];
const NO: [&str; 4] = ["n", "no", "nope", "drop"];
/// These add nothing to a yes or a no.
const COURTESIES: [&str; 8] = ["please", "thanks", "thank", "you", "do", "it", "go", "ahead"];

/// What was typed at a question.
#[derive(Debug, PartialEq)]
pub(crate) enum Said {
    Yes,
    No,
    /// A refusal, with what is to be done instead.
    Instead(String),
    Always,
    Project,
    /// It could be a slip, or a yes with a condition that nothing would hold the call to.
    Unclear,
}

impl Said {
    pub(crate) fn of(line: &str) -> Self {
        let lower = line.to_lowercase();
        let words = lower.split(|c: char| c.is_whitespace() || ",.!".contains(c));
        let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
        let is_bare = words.iter().skip(1).all(|word| COURTESIES.contains(word));
        match words[..] {
            [] => Self::No,
            [first, ..] if YES.contains(&first) => {
                if is_bare {
                    Self::Yes
                } else {
                    Self::Unclear
                }
            }
            [first, ..] if NO.contains(&first) && is_bare => Self::No,
            ["go", "ahead"] | ["do", "it"] => Self::Yes,
            ["a" | "always" | "s" | "session", ..] if is_bare => Self::Always,
            ["p" | "project", ..] if is_bare => Self::Project,
            [_] => Self::Unclear,
            _ => Self::Instead(line.trim().to_owned()),
        }
    }
}

/// Prints what is asked for. Nothing in it can hide, or push the rest out of sight.
pub(crate) fn show(request: &ApprovalRequest) {
    let agent = request
        .child_session_id
        .as_ref()
        .map(|id| format!(", for the agent {id},"))
        .unwrap_or_default();
    let name = terminal::one_line(&request.name, 80);
    let file = request
        .input
        .get("path")
        .map(|path| reveal(&display::plain_value(path)).replace('\n', "\\n"));
    let heading = |text: String| terminal::styled_note(&text, Style::new().bold());
    let lines = match (&request.diff, file) {
        _ if is_a_plan(request) => {
            let plan = request.input.values().next().map(display::plain_value);
            return terminal::note(plan.unwrap_or_default());
        }
        (Some(diff), Some(file)) if !diff.is_empty() => {
            heading(format!("{name}{agent} wants to change {file}:"));
            changes::show_diff(diff, usize::MAX)
        }
        _ if request.widens => {
            heading(format!("a command{agent} wants more than its sandbox allows:"));
            show_input(request)
        }
        _ => {
            heading(format!("{name}{agent} wants to run:"));
            show_input(request)
        }
    };
    if lines + 4 > screen::height() {
        let what = terminal::one_line(&reveal(&display::input_summary(&request.input)), 60);
        heading(format!("That is {lines} lines, so scroll up for all of it: {name} {what}"));
    }

    let written = request.input.get("path").and_then(|path| path.as_str());
    let is_as_written = |path: &&std::path::PathBuf| written.is_some_and(|it| path.ends_with(it));
    let details = [
        (
            "which is",
            request
                .path
                .as_ref()
                .filter(|it| !is_as_written(it))
                .map(|it| it.display().to_string()),
        ),
        ("replacing", request.replaces_bytes.map(|bytes| format!("a file of {bytes} bytes"))),
        ("asked by", request.reason.clone()),
        (
            "project",
            request.project.as_ref().filter(|_| request.widens).map(|it| it.display().to_string()),
        ),
    ];
    for (label, text) in details {
        text.iter().for_each(|text| terminal::note(terminal::field(label, &reveal(text))));
    }
}

pub(super) fn prompt(request: &ApprovalRequest) -> String {
    let project = if request.project.is_some() { " for the [p]roject," } else { "" };
    if is_a_plan(request) {
        PLAN_PROMPT.into()
    } else if request.widens {
        format!("Allow? [y]es, for this [s]ession,{project} [N]o: ")
    } else {
        format!(
            "Allow? [y]es, [a]lways {} in this session,{project} [N]o: ",
            display::always(request)
        )
    }
}

/// None, with a note, if the user has to be asked again.
pub(super) fn answer(request: &ApprovalRequest, line: &str) -> Option<ApprovalAnswer> {
    let mut answer = ApprovalAnswer::new(&request.approval_id, Decision::Deny);
    match Said::of(line) {
        Said::No => {}
        Said::Instead(reason) => answer.reason = Some(reason),
        Said::Yes => answer.decision = Decision::Allow,
        Said::Always => {
            answer.decision = Decision::AllowSession;
            answer.rules = Some(request.rules.clone()).filter(|rules| !rules.is_empty());
        }
        Said::Project if request.project.is_some() => answer.decision = Decision::AllowProject,
        Said::Project | Said::Unclear => {
            terminal::note(HOW_TO_ANSWER);
            return None;
        }
    }
    Some(answer)
}

/// No tool's call lacks an id.
fn is_a_plan(request: &ApprovalRequest) -> bool {
    request.call_id.is_empty() && request.name == "plan"
}

/// Gives how many rows of the screen that took.
fn show_input(request: &ApprovalRequest) -> usize {
    let mut rows = 0;
    for (key, value) in &request.input {
        let lines = terminal::without_repeats(
            reveal(&display::plain_value(value)).split('\n').map(str::to_owned),
        );
        let text = format!("  {}: {}", terminal::one_line(key, 80), lines.join("\n    | "));
        rows += text.lines().map(|line| line.len().div_ceil(screen::width())).sum::<usize>();
        terminal::note(text);
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_is_taken_as_it_was_meant_or_asked_for_again() {
        let instead = |text: &str| Said::Instead(text.into());
        let rows = [
            ("Yes please!", Said::Yes),
            (" y ", Said::Yes),
            ("ok, go ahead", Said::Yes),
            ("", Said::No),
            ("No thanks.", Said::No),
            ("a", Said::Always),
            ("yse", Said::Unclear),
            ("yes but not the tests", Said::Unclear),
            ("no, use Tabs", instead("no, use Tabs")),
            ("a smaller change", instead("a smaller change")),
        ];
        for (line, expected) in rows {
            assert_eq!(Said::of(line), expected, "{line}");
        }
    }
}
