//! A stream's chunks, put together into one reply. Servers differ, so every field is optional.

use serde_json::{Value, json};
use turnhouse_http::{
    Assembly, Delta, IncomingCalls, ReplyEnding, RequestError, non_empty, note_dropped_output,
};
use turnhouse_sdk::protocol::{Block, Usage, extension::Reply};

use super::{calls::PartialCalls, reasoning::Reasoning};
use crate::usage;

/// Fields of a delta with output that has no place in a conversation.
const DROPPED_FIELDS: [&str; 2] = ["images", "audio"];

/// The reply so far, from the chunks of Chat Completions.
#[derive(Default)]
pub(crate) struct ChatAssembly {
    incoming: IncomingCalls,
    text: String,
    /// The model's words, if it declines.
    refusal: String,
    reasoning: Reasoning,
    calls: PartialCalls,
    /// Gemini's signature, when it is not on a call.
    extra_content: Option<Value>,
    ending: Option<ReplyEnding>,
    usage: Option<Usage>,
    cost_usd: Option<f64>,
    /// The first field of [`DROPPED_FIELDS`] that the server sent.
    dropped_field: Option<&'static str>,
}

impl ChatAssembly {
    pub(crate) fn new(incoming: IncomingCalls) -> Self {
        Self { incoming, ..Self::default() }
    }

    /// The first ending stands, since a chunk that only carries usage may have a made-up one. A
    /// failure is never made up, and OpenRouter may have it only in its provider's own word.
    fn note_ending(&mut self, choice: &Value) {
        let ending = |field| non_empty(&choice[field]).map(ReplyEnding::of);
        let native = ending("native_finish_reason").filter(ReplyEnding::discards_the_reply);
        if let Some(ending) = native.or(ending("finish_reason"))
            && (self.ending.is_none() || ending.discards_the_reply())
        {
            self.ending = Some(ending);
        }
    }

    /// Takes in content, which is a string or a list of parts. An unknown part fails the reply:
    /// without it, the rest could mean the opposite.
    fn add_content(&mut self, content: &Value, added: &mut Delta) -> Result<(), RequestError> {
        match (content, content["type"].as_str()) {
            (Value::Null, _) => {}
            (Value::String(text), _) => added.text += text,
            (Value::Array(parts), _) => {
                parts.iter().try_for_each(|part| self.add_content(part, added))?;
            }
            (_, Some("thinking")) => added.thinking += &self.reasoning.add_part(content),
            (_, Some("refusal")) => {
                self.refusal += non_empty(&content["refusal"]).unwrap_or_default()
            }
            // Mistral's marks for citations, which hold no words.
            (_, Some("reference")) => {}
            (_, None | Some("text" | "output_text")) if content["text"].is_string() => {
                self.add_content(&content["text"], added)?;
            }
            (_, kind) => {
                return Err(RequestError::Unreadable(format!(
                    "content of the type `{}`",
                    kind.unwrap_or("?")
                )));
            }
        }
        Ok(())
    }
}

impl Assembly for ChatAssembly {
    fn add(&mut self, chunk: &Value) -> Result<Delta, RequestError> {
        let choice = &chunk["choices"][0];
        let groq = &chunk["x_groq"];
        if let Some(reason) = non_empty(&groq["error"]) {
            return Err(RequestError::Abandoned(reason.to_owned()));
        }
        let counted = usage::tokens(&chunk["usage"]).or_else(|| usage::tokens(&groq["usage"]));
        self.usage = counted.or(self.usage);
        self.cost_usd = usage::cost_usd(&chunk["usage"]).or(self.cost_usd);
        self.note_ending(choice);

        // A server that cannot stream sends the whole message. Others repeat it at the end.
        let has_delta = choice["delta"].as_object().is_some_and(|delta| !delta.is_empty());
        let has_begun = !self.text.is_empty() || !self.calls.is_empty();
        let delta = &choice[if has_delta || has_begun { "delta" } else { "message" }];
        let mut added = self.reasoning.add(delta);
        let refused_before = self.refusal.len();
        self.add_content(
            choice.get("text").filter(|_| !has_delta).unwrap_or(&delta["content"]),
            &mut added,
        )?;
        self.text += &added.text;
        self.refusal += non_empty(&delta["refusal"]).unwrap_or_default();
        added.hidden_bytes += self.refusal.len() - refused_before;

        let older_form = delta.get("function_call").filter(|it| it.is_object());
        let older_form = older_form.map(|function| json!({"function": function}));
        let pieces = match &delta["tool_calls"] {
            Value::Null => older_form.as_slice(),
            Value::Array(pieces) => pieces,
            piece => std::slice::from_ref(piece),
        };
        for piece in pieces {
            added.hidden_bytes += piece.to_string().len();
            self.calls.add(piece)?;
        }
        if delta["extra_content"].is_object() {
            self.extra_content = Some(delta["extra_content"].clone());
        }
        let is_sent = |field: &&str| delta[*field].is_object() || delta[*field].get(0).is_some();
        self.dropped_field = self.dropped_field.or(DROPPED_FIELDS.into_iter().find(is_sent));
        Ok(added)
    }

    fn finish(mut self, ended: bool) -> Result<Reply, RequestError> {
        let is_empty = self.text.is_empty() && self.calls.is_empty();
        let ending = match self.ending {
            _ if !self.refusal.is_empty() => ReplyEnding::refusal(self.refusal),
            Some(ending) => ending,
            None if !ended || is_empty => return Err(RequestError::Cut),
            None => ReplyEnding::of("stop"),
        };
        let extra_content = self.extra_content.and_then(|extra| self.calls.sign(extra));
        let text = (!self.text.is_empty()).then(|| {
            let mut block = Block::text(self.text);
            block.provider_data = extra_content.map(|extra| json!({"extra_content": extra}));
            block
        });
        let calls = self.calls.into_blocks(self.incoming, !ending.is_complete());
        let thinking = self.reasoning.into_block();
        let mut reply = Reply::new(thinking.into_iter().chain(text).chain(calls).collect());
        reply.usage = self.usage;
        reply.cost_usd = self.cost_usd;
        ending.close(&mut reply);
        if let Some(field) = self.dropped_field {
            note_dropped_output(&mut reply, field)?;
        }
        Ok(reply)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, stream};
    use turnhouse_http::Events;

    use super::*;

    const TEXT: &[u8] =
        include_bytes!("../../../../../crates/turnhouse/tests/captures/openai-text.sse");
    const CALL: &[u8] =
        include_bytes!("../../../../../crates/turnhouse/tests/captures/openai-tool-call.sse");

    fn replay(head: &'static [u8], tail: &'static [u8]) -> Result<Value, RequestError> {
        let (mut events, mut chunks) =
            (Events::new(stream::iter([Ok(head), Ok(tail)])), ChatAssembly::default());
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
                Err(failure) => assert!(matches!(failure, RequestError::Cut), "at {at}: {failure}"),
            }
        }
    }
}
