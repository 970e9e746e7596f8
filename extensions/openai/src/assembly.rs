//! A stream's chunks, put together into one reply. Servers differ, so every field is optional.

use serde_json::{Value, json};
use turnhouse_http::{Assembly, Delta, Failure, IncomingCalls};
use turnhouse_sdk::protocol::{Block, Usage, extension::Reply};

use crate::{calls::Calls, filled, items, reasoning::Reasoning};

#[derive(Default)]
pub(crate) struct Chunks {
    incoming: IncomingCalls,
    text: String,
    reasoning: Reasoning,
    calls: Calls,
    /// Gemini's signature, when it is not on a call.
    extra_content: Option<Value>,
    finish_reason: Option<String>,
    usage: Option<Usage>,
}

impl Chunks {
    pub(crate) fn new(incoming: IncomingCalls) -> Self {
        Self { incoming, ..Self::default() }
    }
}

impl Assembly for Chunks {
    fn add(&mut self, chunk: &Value) -> Result<Delta, Failure> {
        let (choice, groq) = (&chunk["choices"][0], &chunk["x_groq"]);
        if let Some(reason) = filled(&groq["error"]) {
            return Err(Failure::Abandoned(reason.to_owned()));
        }
        self.usage = usage(&chunk["usage"]).or_else(|| usage(&groq["usage"])).or(self.usage);
        // The first one stands, since a chunk that only carries usage may have a made-up one.
        if let Some(reason) = filled(&choice["finish_reason"]) {
            self.finish_reason.get_or_insert_with(|| reason.to_owned());
        }
        let delta = &choice["delta"];
        let mut added = self.reasoning.add(delta);
        added.text += filled(&delta["content"]).or(filled(&delta["refusal"])).unwrap_or_default();
        self.text += &added.text;
        for piece in items(&delta["tool_calls"]) {
            added.hidden_bytes += piece.to_string().len();
            self.calls.add(piece)?;
        }
        if delta["extra_content"].is_object() {
            self.extra_content = Some(delta["extra_content"].clone());
        }
        Ok(added)
    }

    fn finish(mut self, ended: bool) -> Result<Reply, Failure> {
        let is_empty = self.text.is_empty() && self.calls.is_empty();
        let cut_by = match self.finish_reason.as_deref() {
            None if !ended || is_empty => return Err(Failure::Cut),
            // OpenRouter's and DeepSeek's.
            Some(reason @ ("error" | "insufficient_system_resource")) => {
                return Err(Failure::Abandoned(reason.to_owned()));
            }
            Some("length") => Some("max_tokens"),
            Some("content_filter") => Some("refusal"),
            _ => None,
        };
        let extra_content = self.extra_content.and_then(|extra| self.calls.sign(extra));
        let text = (!self.text.is_empty()).then(|| {
            let mut block = Block::text(self.text);
            block.provider_data = extra_content.map(|extra| json!({"extra_content": extra}));
            block
        });
        let calls = self.calls.into_blocks(self.incoming, cut_by.is_some());
        // The server's own word is no guide: Gemini says `stop` after a call.
        let stop_reason = cut_by.unwrap_or(if calls.is_empty() { "end_turn" } else { "tool_use" });
        let thinking = self.reasoning.into_block();
        let mut reply = Reply::new(thinking.into_iter().chain(text).chain(calls).collect());
        (reply.stop_reason, reply.usage) = (Some(stop_reason.to_owned()), self.usage);
        Ok(reply)
    }
}

/// `prompt_tokens` includes the cached ones, which Turnhouse counts apart.
fn usage(reported: &Value) -> Option<Usage> {
    let count = |value: &Value| value.as_u64().unwrap_or(0);
    let (prompt, details) =
        (reported["prompt_tokens"].as_u64()?, &reported["prompt_tokens_details"]);
    let mut usage = Usage::default();
    usage.cache_read_input_tokens =
        count(&details["cached_tokens"]).max(count(&reported["prompt_cache_hit_tokens"]));
    usage.cache_creation_input_tokens = count(&details["cache_write_tokens"]);
    usage.input_tokens = prompt.saturating_sub(usage.all_input_tokens());
    // Gemini counts thinking in the total alone.
    usage.output_tokens = count(&reported["completion_tokens"])
        .max(count(&reported["total_tokens"]).saturating_sub(prompt));
    Some(usage)
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, stream};
    use turnhouse_http::Events;

    use super::*;

    const TEXT: &[u8] = include_bytes!("../../../crates/turnhouse/tests/captures/openai-text.sse");
    const CALL: &[u8] =
        include_bytes!("../../../crates/turnhouse/tests/captures/openai-tool-call.sse");

    fn replay(head: &'static [u8], tail: &'static [u8]) -> Result<Value, Failure> {
        let (mut events, mut chunks) =
            (Events::new(stream::iter([Ok(head), Ok(tail)])), Chunks::default());
        while events.advance(&mut chunks).now_or_never().unwrap()?.is_some() {}
        events.finish(chunks).map(|reply| json!(reply))
    }

    fn reply(block: Value, stop_reason: &str, [input, output, cached]: [u64; 3]) -> Value {
        let usage = json!({
            "input_tokens": input,
            "output_tokens": output,
            "cache_read_input_tokens": cached,
            "cache_creation_input_tokens": 0,
        });
        json!({"content": [block], "stop_reason": stop_reason, "usage": usage})
    }

    #[test]
    fn the_captures_read_the_same_at_every_split() {
        let text = json!({"type": "text", "text": "The capital of France is Paris."});
        let call = json!({
            "type": "tool_use",
            "id": "yknlqXCbFYMlBZsi0ZnJqnUAecD67EV4",
            "name": "read_file",
            "input": {"path": "notes.txt"},
        });
        for (capture, expected) in [
            (TEXT, reply(text, "end_turn", [18, 8, 9])),
            (CALL, reply(call, "tool_use", [1, 33, 274])),
        ] {
            for at in 0..=capture.len() {
                assert_eq!(replay(&capture[..at], &capture[at..]).unwrap(), expected, "at {at}");
            }
        }
    }

    #[test]
    fn a_capture_cut_at_any_byte_fails_or_has_the_whole_call() {
        let whole = replay(CALL, b"").unwrap();
        for at in 0..CALL.len() {
            match replay(&CALL[..at], b"") {
                Ok(reply) => assert_eq!(reply["content"], whole["content"], "at {at}"),
                Err(failure) => assert!(matches!(failure, Failure::Cut), "at {at}: {failure}"),
            }
        }
    }
}
