//! Text for people, shared by Turnhouse's own clients so that they all show things alike.
//!
//! This module is not part of the crate's stable API.

use std::collections::HashSet;

use serde_json::{Map, Value};
use turnhouse_protocol::{ApprovalRequest, ChangeKind, Ending, KeptFile, Rewind, TurnError};

/// The prompt that follows a plan which the user has accepted.
pub const GO_AHEAD: &str = "Go ahead with the plan.";

/// The input fields that say what a tool call is about, in the order in which they are shown.
const SUBJECT_FIELDS: [&str; 8] =
    ["command", "id", "pattern", "glob", "path", "query", "name", "prompt"];

/// Replaces control characters, and those that reorder text, with a visible form.
///
/// Text from a model, a tool or a sidecar may hold escape sequences, which a terminal would obey.
pub fn escape_controls(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\t' => shown.push(c),
            '\r' => {}
            '\u{200b}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                shown.extend(c.escape_unicode())
            }
            _ if c.is_control() => shown.extend(c.escape_unicode()),
            _ => shown.push(c),
        }
    }
    shown
}

/// As [`escape_controls`], for what the user has to judge. It also shows each character that is invisible or
/// passes for a space, and a carriage return.
pub fn reveal(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\t' | ' ' => shown.push(c),
            '\r' => shown += "\\r",
            _ if is_invisible(c) || c.is_whitespace() => shown.extend(c.escape_unicode()),
            _ => shown.push(c),
        }
    }
    shown
}

/// Controls, what Unicode calls default ignorable, and the blank of Braille.
pub fn is_invisible(c: char) -> bool {
    c.is_control()
        || matches!(
            u32::from(c),
            0xad | 0x34f | 0x61c | 0x115f | 0x1160 | 0x17b4 | 0x17b5 | 0x180b..=0x180f
                | 0x200b..=0x200f | 0x2028..=0x202e | 0x2060..=0x206f | 0x2800 | 0x3164
                | 0xfe00..=0xfe0f | 0xfeff | 0xffa0 | 0xfff0..=0xfffb | 0x1bca0..=0x1bca3
                | 0x1d173..=0x1d17a | 0xe0000..=0xe0fff
        )
}

/// The text on one line, cut to `max_chars`, with its control characters escaped.
pub fn one_line(text: &str, max_chars: usize) -> String {
    let mut flat = text.trim().chars().map(|c| if c.is_whitespace() { ' ' } else { c });
    let kept: String = flat.by_ref().take(max_chars).collect();
    let ellipsis = if flat.next().is_some() { "…" } else { "" };
    escape_controls(&kept) + ellipsis
}

/// A string without its quotes, and any other value as JSON.
pub fn plain_value(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// What a tool call is about, such as its command or its path. Failing that, all of its input.
pub fn input_summary(input: &Map<String, Value>) -> String {
    let subjects = SUBJECT_FIELDS.iter().filter_map(|key| input.get(*key));
    let mut parts: Vec<_> = subjects.map(plain_value).collect();
    if parts.is_empty() {
        parts.extend(input.iter().map(|(key, value)| format!("{key}: {}", plain_value(value))));
    }
    parts.join(", ")
}

/// A turn's error in full: its code and message, and its detail on the next line.
pub fn turn_error(error: &TurnError) -> String {
    let TurnError { code, message, detail, .. } = error;
    match detail {
        Some(detail) => format!("{code}: {message}\n{detail}"),
        None => format!("{code}: {message}"),
    }
}

/// What "always" allows if the request's rules go with it, such as `cargo test …`.
pub fn always(request: &ApprovalRequest) -> String {
    let patterns =
        request.rules.iter().filter_map(|rule| rule.split_once('(')?.1.strip_suffix(')'));
    let patterns = Vec::from_iter(patterns);
    let prefixes = Vec::from_iter(patterns.iter().filter_map(|pattern| pattern.strip_suffix(" *")));
    let mut named = Vec::from_iter(prefixes.iter().map(|prefix| format!("`{} …`", reveal(prefix))));
    let has_exact = patterns.len() > 2 * prefixes.len();
    if named.is_empty() {
        let is_a_command = ["shell", "process"].contains(&&*request.name);
        return if is_a_command { "this command".into() } else { one_line(&request.name, 80) };
    }
    named.extend(has_exact.then(|| "the rest as it stands".to_owned()));
    named.join(" and ")
}

/// Such as `changed a.py, b.py (created) and 3 more`. None if the turn changed no file.
pub fn changed_files(Ending { files, more_files, .. }: &Ending) -> Option<String> {
    const MAX_NAMED: usize = 8;
    let named = files.iter().take(MAX_NAMED).map(|file| match file.change {
        ChangeKind::Modified => one_line(&file.path, 200),
        other => format!("{} ({other})", one_line(&file.path, 200)),
    });
    let more = match files.len().saturating_sub(MAX_NAMED) as u64 + more_files {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    (!files.is_empty()).then(|| format!("changed {}{more}", Vec::from_iter(named).join(", ")))
}

/// What a rewind has done, a line each, with at most `max_listed` paths in each of its lists.
pub fn rewind(rewind: &Rewind, max_listed: usize) -> Vec<String> {
    let part = match (rewind.files, rewind.conversation) {
        (true, false) => "the files of ",
        (false, true) => "the conversation of ",
        _ => "",
    };
    let mut lines = vec![match &*rewind.title {
        "/undo" => format!("took back {part}the undo"),
        title => format!("undid {part}\"{}\"", one_line(title, 80)),
    }];
    let removed = HashSet::<_>::from_iter(&rewind.removed);
    let restored = rewind.restored.iter().map(|path| {
        let what = if removed.contains(path) { "removed" } else { "restored" };
        format!("{what} {}", one_line(path, usize::MAX))
    });
    lines.extend(listed(restored, max_listed));
    lines.extend(caveats("not undone", &rewind.kept, &rewind.notes, max_listed));
    lines
}

/// A line for each of the files, which begins with `label`, and for each note.
pub fn caveats(
    label: &str,
    files: &[KeptFile],
    notes: &[String],
    max_listed: usize,
) -> Vec<String> {
    let files =
        files.iter().map(|it| one_line(&format!("{label} {}: {}", it.path, it.reason), usize::MAX));
    listed(files, max_listed).chain(notes.iter().map(|note| one_line(note, usize::MAX))).collect()
}

fn listed(
    lines: impl ExactSizeIterator<Item = String>,
    max: usize,
) -> impl Iterator<Item = String> {
    let more = lines.len().checked_sub(max).filter(|more| *more > 0);
    lines.take(max).chain(more.map(|more| format!("and {more} more")))
}
