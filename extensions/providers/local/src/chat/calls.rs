//! Tells a reply's text from its tool calls, while the reply is still being written.
//!
//! Hermes puts each call's JSON between `<tool_call>` tags, anywhere in the reply. Llama 3 makes
//! the JSON the whole reply, with or without `<|python_tag|>` before it.

use serde_json::{Deserializer, Map, Value};
use turnhouse_sdk::protocol::{Block, InputFault, extension::ToolSpec};

const OPEN: &str = "<tool_call>";
const CLOSE: &str = "</tool_call>";
const PYTHON_TAG: &str = "<|python_tag|>";
/// The reader must see these, even where they are special tokens.
pub(crate) const CALL_MARKERS: [&str; 3] = [OPEN, CLOSE, PYTHON_TAG];

pub(crate) struct ReplyReader<'a> {
    tools: &'a [ToolSpec],
    written: String,
    /// How much of `written` is known to be text, and has been handed out.
    shown: usize,
}

impl<'a> ReplyReader<'a> {
    /// With no tools on offer, all is text.
    pub(crate) fn new(tools: &'a [ToolSpec]) -> Self {
        Self { tools, written: String::new(), shown: 0 }
    }

    /// Takes the next piece of the reply, and returns the text that can now be shown.
    pub(crate) fn push(&mut self, piece: &str) -> String {
        self.written += piece;
        let unshown = &self.written[self.shown..];
        let text = if self.tools.is_empty() {
            unshown
        } else if self.shown == 0 && unshown.trim_start().starts_with('{') {
            ""
        } else {
            before_any_marker(unshown).trim_end()
        };
        self.shown += text.len();
        text.to_owned()
    }

    /// The text that is still to be shown, and the whole reply. `cut` says that it was stopped.
    pub(crate) fn finish(mut self, cut: bool) -> (String, Vec<Block>) {
        let held = self.written.split_off(self.shown);
        let (mut rest, mut text, mut calls) = (held.as_str(), String::new(), Vec::new());
        if self.shown == 0 && self.is_bare_call(rest) {
            rest = read_calls(rest, cut, &mut calls);
        }
        while let Some((before, after)) = split_at_marker(rest) {
            text += before.trim_end();
            rest = read_calls(after, cut, &mut calls);
        }
        text += if calls.is_empty() { rest } else { rest.trim_end() };
        let whole = self.written + &text;
        let whole = (!whole.is_empty()).then(|| Block::text(whole));
        (text, whole.into_iter().chain(calls).collect())
    }

    /// JSON without a marker may as well be an answer, unless it names a tool and gives it input.
    fn is_bare_call(&self, text: &str) -> bool {
        text.trim_start().starts_with('{')
            && (text.contains("\"parameters\"") || text.contains("\"arguments\""))
            && self.tools.iter().any(|tool| Some(tool.name.as_str()) == name_in(text))
    }
}

/// Stops at a marker, and at an ending that may yet become one.
fn before_any_marker(text: &str) -> &str {
    let may_open = |rest: &str| {
        [OPEN, PYTHON_TAG].iter().any(|marker| rest.starts_with(marker) || marker.starts_with(rest))
    };
    let start = text.match_indices('<').map(|(at, _)| at).find(|at| may_open(&text[*at..]));
    &text[..start.unwrap_or(text.len())]
}

fn split_at_marker(text: &str) -> Option<(&str, &str)> {
    let splits = [OPEN, PYTHON_TAG].into_iter().filter_map(|marker| text.split_once(marker));
    splits.min_by_key(|(before, _)| before.len())
}

/// Reads the calls that `text` starts with, and returns what follows them. The JSON decides where
/// a call ends, since a string in it may hold the closing tag.
fn read_calls<'a>(mut text: &'a str, cut: bool, calls: &mut Vec<Block>) -> &'a str {
    loop {
        let mut values = Deserializer::from_str(text).into_iter::<Value>();
        match values.next() {
            Some(Ok(Value::Array(several))) => calls.extend(several.iter().map(call)),
            Some(Ok(one)) => calls.push(call(&one)),
            _ => {
                let closed = text.split_once(CLOSE);
                let is_cut = cut && closed.is_none();
                let fault = if is_cut { InputFault::Cut } else { InputFault::Malformed };
                let (body, rest) = closed.unwrap_or((text, ""));
                calls.push(faulty(name_in(body), fault));
                return rest;
            }
        }
        let rest = &text[values.byte_offset()..];
        text = rest.trim_start_matches(|next: char| next.is_whitespace() || next == ';');
        if !text.starts_with('{') {
            return text.strip_prefix(CLOSE).unwrap_or(rest);
        }
    }
}

fn call(json: &Value) -> Block {
    let input = match json.get("arguments").or(json.get("parameters")) {
        None | Some(Value::Null) => Some(Map::new()),
        Some(Value::String(encoded)) => serde_json::from_str(encoded).ok(),
        Some(input) => input.as_object().cloned(),
    };
    match (json["name"].as_str().filter(|name| !name.is_empty()), input) {
        (Some(name), Some(input)) => Block::tool_use(new_id(), name, input),
        (name, _) => faulty(name, InputFault::Malformed),
    }
}

fn faulty(name: Option<&str>, fault: InputFault) -> Block {
    Block::faulty_tool_use(new_id(), name.unwrap_or("unknown"), fault)
}

/// Finds the tool's name even in JSON that is broken further on.
fn name_in(json: &str) -> Option<&str> {
    let value = json.split_once("\"name\"")?.1.trim_start().strip_prefix(':')?;
    let (name, _) = value.trim_start().strip_prefix('"')?.split_once('"')?;
    Some(name).filter(|name| !name.is_empty())
}

fn new_id() -> String {
    format!("call_{}", uuid::Uuid::now_v7().simple())
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use turnhouse_sdk::protocol::BlockKind;

    use super::*;

    /// The reply's blocks in short. It arrives a character at a time, the hardest way to split it.
    fn read(reply: &str, cut: bool) -> Value {
        let tools = [ToolSpec::new("read", "", json!({}))];
        let mut reader = ReplyReader::new(&tools);
        let shown: String = reply.chars().map(|next| reader.push(&next.to_string())).collect();
        let (last, blocks) = reader.finish(cut);
        assert_eq!(shown + &last, blocks.iter().filter_map(Block::as_text).collect::<String>());
        let short = |block: &Block| match &block.kind {
            BlockKind::ToolUse(call) => {
                json!([call.name, call.input_fault.map_or(json!(call.input), |fault| json!(fault))])
            }
            _ => json!(block.as_text()),
        };
        blocks.iter().map(short).collect()
    }

    #[test]
    fn calls_are_read_in_each_format() {
        let (one, two) = (r#"{"name": "read", "arguments": {"n": 1}}"#, r#"{"name": "list"}"#);
        let both = json!([["read", {"n": 1}], ["list", {}]]);
        for reply in [
            format!("<tool_call>\n{one}\n</tool_call>\n<tool_call>{two}</tool_call>\n"),
            format!("<tool_call>[{one}, {two}]"),
            format!("<|python_tag|>{one}; {two}"),
            format!(" {}\n{two}", one.replace("arguments", "parameters")),
        ] {
            assert_eq!(read(&reply, false), both, "{reply}");
        }
        let reply = r#"Hm.
<tool_call>{"name": "read", "arguments": "{\"n\": \"</tool_call>\"}"}</tool_call> So."#;
        assert_eq!(read(reply, false), json!(["Hm. So.", ["read", {"n": "</tool_call>"}]]));
    }

    #[test]
    fn what_only_looks_like_a_call_is_text() {
        for reply in [
            "a <b> <tool ",
            "é <tool_cal",
            r#"{"name": "read"}"#,
            r#"{"name": "Ada", "arguments": 2}"#,
        ] {
            assert_eq!(read(reply, false), json!([reply]));
        }
    }

    #[test]
    fn an_unreadable_call_is_faulty() {
        let start = r#"{"name": "read", "arguments": "#;
        assert_eq!(read(start, true), json!([["read", "cut"]]));
        assert_eq!(read(&format!("<tool_call>{start}"), false), json!([["read", "malformed"]]));
        assert_eq!(read(&format!("<tool_call>{start}3}}"), false), json!([["read", "malformed"]]));
        assert_eq!(read("<tool_call>ls</tool_call>", true), json!([["unknown", "malformed"]]));
    }
}
