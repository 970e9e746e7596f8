//! A stream's events, put together into one reply.

use std::collections::{BTreeMap, btree_map::Entry};

use serde_json::{Map, Value, json};
use turnhouse_http::{
    Assembly, Delta, IncomingCalls, ReplyEnding, RequestError, non_empty, note_dropped_output,
};
use turnhouse_sdk::protocol::{Block, BlockKind, Usage, extension::Reply};

/// The reply so far, from the events of the Messages API.
#[derive(Default)]
pub(crate) struct MessagesAssembly {
    incoming: IncomingCalls,
    /// The reply's blocks by their index, since llama.cpp keeps several open at once.
    parts: BTreeMap<u64, Part>,
    ending: Option<ReplyEnding>,
    usage: Option<Usage>,
}

/// One content block, while it is being streamed.
enum Part {
    Text(String),
    Thinking {
        text: String,
        signature: String,
    },
    Redacted(Map<String, Value>),
    /// A block of this type, such as a server tool's.
    Unknown(String),
    /// `opening` is the input that the block began with, which stands if no more comes.
    Call {
        id: String,
        name: String,
        opening: String,
        input: String,
    },
}

impl MessagesAssembly {
    pub(crate) fn new(incoming: IncomingCalls) -> Self {
        Self { incoming, ..Self::default() }
    }

    /// Takes in an event's usage. Each count is a running total, and a later event may leave some
    /// out.
    fn count(&mut self, reported: &Value) {
        if !reported.is_object() {
            return;
        }
        let usage = self.usage.get_or_insert_default();
        for (field, count) in [
            ("input_tokens", &mut usage.input_tokens),
            ("output_tokens", &mut usage.output_tokens),
            ("cache_read_input_tokens", &mut usage.cache_read_input_tokens),
            ("cache_creation_input_tokens", &mut usage.cache_creation_input_tokens),
        ] {
            *count = reported[field].as_u64().unwrap_or(*count);
        }
    }

    fn open(&mut self, index: u64, block: &Value) -> Delta {
        let mut part = Part::new(block);
        // Text and thinking may begin here, in the fields that their deltas use.
        let delta = Delta { hidden_bytes: block.to_string().len(), ..part.add(block) };
        self.parts.insert(index, part);
        delta
    }
}

impl Assembly for MessagesAssembly {
    fn add(&mut self, event: &Value) -> Result<Delta, RequestError> {
        let index = event["index"].as_u64().unwrap_or_default();
        match string(&event["type"]) {
            "message_start" => self.count(&event["message"]["usage"]),
            "content_block_start" => return Ok(self.open(index, &event["content_block"])),
            "content_block_delta" => {
                let delta = &event["delta"];
                let part = match self.parts.entry(index) {
                    Entry::Occupied(part) => part.into_mut(),
                    Entry::Vacant(place) => place.insert(Part::never_opened(delta)?),
                };
                return Ok(part.add(delta));
            }
            "message_delta" => {
                self.count(&event["usage"]);
                self.ending = ending(&event["delta"]).or(self.ending.take());
            }
            "message_stop" => return Ok(Delta { is_last: true, ..Delta::default() }),
            _ => {}
        }
        Ok(Delta::default())
    }

    fn finish(mut self, ended: bool) -> Result<Reply, RequestError> {
        let ending = match self.ending {
            Some(ending) => ending,
            None if !ended || self.parts.is_empty() => return Err(RequestError::Cut),
            None => ReplyEnding::of("end_turn"),
        };
        let last = self.parts.keys().next_back().copied();
        let mut unknown = None;
        let mut reply = Reply::new(Vec::new());
        for (index, part) in self.parts {
            if let Part::Unknown(kind) = &part {
                unknown = Some(kind.clone());
            }
            let may_be_cut = !ending.is_complete() && Some(index) == last;
            reply.content.extend(part.into_block(&mut self.incoming, may_be_cut));
        }
        reply.usage = self.usage;
        ending.close(&mut reply);
        if let Some(kind) = unknown {
            note_dropped_output(&mut reply, &kind)?;
        }
        Ok(reply)
    }
}

impl Part {
    fn new(block: &Value) -> Self {
        match string(&block["type"]) {
            "text" => Self::Text(String::new()),
            "thinking" => Self::Thinking { text: String::new(), signature: String::new() },
            "redacted_thinking" => Self::Redacted(block.as_object().cloned().unwrap_or_default()),
            "tool_use" => Self::Call {
                id: string(&block["id"]).to_owned(),
                name: string(&block["name"]).to_owned(),
                opening: block["input"].to_string(),
                input: String::new(),
            },
            other => Self::Unknown(other.to_owned()),
        }
    }

    /// The block for a delta that had no start, as some gateways send text. A tool call cannot be
    /// made up like that, since only its start has its name.
    fn never_opened(delta: &Value) -> Result<Self, RequestError> {
        match string(&delta["type"]) {
            "text_delta" => Ok(Self::new(&json!({"type": "text"}))),
            "thinking_delta" => Ok(Self::new(&json!({"type": "thinking"}))),
            other => {
                Err(RequestError::Unreadable(format!("`{other}` for a block that never began")))
            }
        }
    }

    fn add(&mut self, delta: &Value) -> Delta {
        let append = |field: &str, to: &mut String| {
            to.push_str(string(&delta[field]));
            string(&delta[field])
        };
        let mut added = Delta::default();
        match self {
            Self::Text(text) => added.text += append("text", text),
            Self::Thinking { text, signature } => {
                added.thinking += append("thinking", text);
                added.hidden_bytes = append("signature", signature).len();
            }
            Self::Call { input, .. } => added.hidden_bytes = append("partial_json", input).len(),
            Self::Redacted(_) | Self::Unknown(_) => {}
        }
        added
    }

    fn into_block(self, incoming: &mut IncomingCalls, may_be_cut: bool) -> Option<Block> {
        match self {
            Self::Text(text) => (!text.is_empty()).then(|| Block::text(text)),
            Self::Thinking { text, signature } => (!text.is_empty() || !signature.is_empty())
                .then(|| Block::thinking(text, signature)),
            Self::Redacted(block) => Some(BlockKind::Other(block).into()),
            Self::Unknown(_) => None,
            Self::Call { id, name, opening, input } => {
                let input = if input.is_empty() && !may_be_cut { opening } else { input };
                Some(incoming.block(&id, &name, &input, may_be_cut))
            }
        }
    }
}

fn ending(delta: &Value) -> Option<ReplyEnding> {
    let reason = non_empty(&delta["stop_reason"])?;
    let details = &delta["stop_details"];
    let why: Vec<_> =
        ["category", "explanation"].iter().filter_map(|it| non_empty(&details[it])).collect();
    Some(if reason == "refusal" && !why.is_empty() {
        ReplyEnding::refusal(why.join(": "))
    } else {
        ReplyEnding::of(reason)
    })
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, stream};
    use turnhouse_http::Events;

    use super::*;

    const CAPTURE: &[u8] =
        include_bytes!("../../../../crates/turnhouse/tests/captures/anthropic-tool-use.sse");

    fn replay(head: &'static [u8], tail: &'static [u8]) -> Result<Value, RequestError> {
        let (mut events, mut blocks) =
            (Events::new(stream::iter([Ok(head), Ok(tail)])), MessagesAssembly::default());
        while events.advance(&mut blocks).now_or_never().unwrap()?.is_some() {}
        events.finish(blocks).map(|reply| json!(reply))
    }

    fn expected() -> Value {
        json!({
            "content": [{
                "type": "tool_use",
                "id": "PEBTAqxOba9tf2FRz9Ys7cPfs9z0XoVj",
                "name": "read_file",
                "input": {"path": "notes.txt"},
            }],
            "stop_reason": "tool_use",
            "usage": {
                "input_tokens": 1,
                "output_tokens": 33,
                "cache_read_input_tokens": 274,
                "cache_creation_input_tokens": 0,
            },
        })
    }

    #[test]
    fn the_capture_reads_the_same_at_every_split() {
        for at in 0..=CAPTURE.len() {
            assert_eq!(replay(&CAPTURE[..at], &CAPTURE[at..]).unwrap(), expected(), "at {at}");
        }
    }

    #[test]
    fn the_capture_cut_at_any_byte_fails_or_is_whole() {
        for at in 0..CAPTURE.len() {
            match replay(&CAPTURE[..at], b"") {
                Ok(reply) => assert_eq!(reply, expected(), "at {at}"),
                Err(failure) => assert!(matches!(failure, RequestError::Cut), "at {at}: {failure}"),
            }
        }
    }
}
