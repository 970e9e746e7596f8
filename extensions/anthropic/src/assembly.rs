//! A stream's events, put together into one reply. Kinds that are not known here are passed over.

use std::collections::BTreeMap;

use serde_json::{Map, Value};
use turnhouse_http::{Assembly, Delta, Failure, IncomingCalls};
use turnhouse_sdk::protocol::{Block, BlockKind, Usage, extension::Reply};

const CUT_SHORT: [&str; 3] = ["max_tokens", "model_context_window_exceeded", "refusal"];

#[derive(Default)]
pub(crate) struct Blocks {
    incoming: IncomingCalls,
    /// By index, since llama.cpp keeps several open at once.
    parts: BTreeMap<u64, Part>,
    stop_reason: Option<String>,
    usage: Option<Usage>,
}

enum Part {
    Text(String),
    Thinking {
        text: String,
        signature: String,
    },
    Redacted(Map<String, Value>),
    /// `opening` is the input that the block began with, which stands if no more comes.
    Call {
        id: String,
        name: String,
        opening: String,
        input: String,
    },
}

impl Blocks {
    pub(crate) fn new(incoming: IncomingCalls) -> Self {
        Self { incoming, ..Self::default() }
    }

    /// Each count is a running total, and a later event may leave some out.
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
        let Some(mut part) = Part::new(block) else { return Delta::default() };
        // Text and thinking may begin here, in the fields that their deltas use.
        let delta = Delta { hidden_bytes: block.to_string().len(), ..part.add(block) };
        self.parts.insert(index, part);
        delta
    }
}

impl Assembly for Blocks {
    fn add(&mut self, event: &Value) -> Result<Delta, Failure> {
        let index = event["index"].as_u64().unwrap_or_default();
        match string(&event["type"]) {
            "message_start" => self.count(&event["message"]["usage"]),
            "content_block_start" => return Ok(self.open(index, &event["content_block"])),
            "content_block_delta" => {
                let part = self.parts.get_mut(&index);
                return Ok(part.map(|part| part.add(&event["delta"])).unwrap_or_default());
            }
            "message_delta" => {
                self.count(&event["usage"]);
                if let Some(reason) = event["delta"]["stop_reason"].as_str() {
                    self.stop_reason = Some(reason.to_owned());
                }
            }
            "message_stop" => return Ok(Delta { is_last: true, ..Delta::default() }),
            _ => {}
        }
        Ok(Delta::default())
    }

    fn finish(mut self, ended: bool) -> Result<Reply, Failure> {
        if self.stop_reason.is_none() && (!ended || self.parts.is_empty()) {
            return Err(Failure::Cut);
        }
        let was_cut = self.stop_reason.as_deref().is_some_and(|reason| CUT_SHORT.contains(&reason));
        let last = self.parts.keys().next_back().copied();
        let blocks = self.parts.into_iter().filter_map(|(index, part)| {
            part.into_block(&mut self.incoming, was_cut && Some(index) == last)
        });
        let mut reply = Reply::new(blocks.collect());
        // Clients know one name for a reply that ran out of room.
        let is_out_of_room = self.stop_reason.as_deref() == Some("model_context_window_exceeded");
        reply.stop_reason =
            if is_out_of_room { Some("max_tokens".into()) } else { self.stop_reason };
        reply.usage = self.usage;
        Ok(reply)
    }
}

impl Part {
    fn new(block: &Value) -> Option<Self> {
        Some(match string(&block["type"]) {
            "text" => Self::Text(String::new()),
            "thinking" => Self::Thinking { text: String::new(), signature: String::new() },
            "redacted_thinking" => Self::Redacted(block.as_object()?.clone()),
            "tool_use" => Self::Call {
                id: string(&block["id"]).to_owned(),
                name: string(&block["name"]).to_owned(),
                opening: block["input"].to_string(),
                input: String::new(),
            },
            _ => return None,
        })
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
            Self::Redacted(_) => {}
        }
        added
    }

    fn into_block(self, incoming: &mut IncomingCalls, may_be_cut: bool) -> Option<Block> {
        match self {
            Self::Text(text) => (!text.is_empty()).then(|| Block::text(text)),
            Self::Thinking { text, signature } => (!text.is_empty() || !signature.is_empty())
                .then(|| Block::thinking(text, signature)),
            Self::Redacted(block) => Some(BlockKind::Other(block).into()),
            Self::Call { id, name, opening, input } => {
                let input = if input.is_empty() && !may_be_cut { opening } else { input };
                Some(incoming.block(&id, &name, &input, may_be_cut))
            }
        }
    }
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, stream};
    use serde_json::json;
    use turnhouse_http::Events;

    use super::*;

    const CAPTURE: &[u8] =
        include_bytes!("../../../crates/turnhouse/tests/captures/anthropic-tool-use.sse");

    fn replay(head: &'static [u8], tail: &'static [u8]) -> Result<Value, Failure> {
        let (mut events, mut blocks) =
            (Events::new(stream::iter([Ok(head), Ok(tail)])), Blocks::default());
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
                Err(failure) => assert!(matches!(failure, Failure::Cut), "at {at}: {failure}"),
            }
        }
    }
}
