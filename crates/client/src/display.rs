//! Text for people, shared by Turnhouse's own clients so that they all show things alike.
//!
//! This module is not part of the crate's stable API.

use serde_json::{Map, Value};
use turnhouse_protocol::TurnError;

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
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => shown.extend(c.escape_unicode()),
            _ if c.is_control() => shown.extend(c.escape_unicode()),
            _ => shown.push(c),
        }
    }
    shown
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
