//! A stream's chunks, put together into one reply. Servers differ, so every field is optional.

use std::collections::HashSet;

use serde_json::{Map, Value};
use turnhouse_sdk::{
    Error,
    protocol::{
        Block, Usage,
        extension::{ErrorKind, ProviderRequest, Reply},
    },
};

use crate::failure;

/// The host sees text as it comes and stops a flood of it; it sees a tool call only at the end.
const MAX_CALL_BYTES: usize = 32 * 1024 * 1024;

#[derive(Default)]
pub(crate) struct Assembly {
    text: String,
    thinking: String,
    calls: Vec<Call>,
    call_bytes: usize,
    finish_reason: Option<String>,
    usage: Option<Usage>,
}

#[derive(Default)]
struct Call {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
}

/// What one chunk adds that can be shown.
pub(crate) struct Delta {
    pub(crate) text: String,
    pub(crate) thinking: String,
}

impl Assembly {
    pub(crate) fn add(&mut self, data: &str) -> Result<Delta, Error> {
        let chunk: Value = match data.trim() {
            "" => Value::Null,
            data => serde_json::from_str(data)
                .map_err(|error| Error::new(format!("an event is not JSON: {error}")))?,
        };
        if !chunk["error"].is_null() {
            return Err(failure::in_stream(&chunk["error"]));
        }
        if chunk["usage"].is_object() {
            self.usage = Some(usage(&chunk["usage"]));
        }
        let choice = &chunk["choices"][0];
        if let Some(reason) = filled(&choice["finish_reason"]) {
            self.finish_reason = Some(reason.to_owned());
        }
        let delta = &choice["delta"];
        for piece in delta["tool_calls"].as_array().into_iter().flatten() {
            self.call_bytes += data.len();
            self.add_to_call(piece);
        }
        if self.call_bytes > MAX_CALL_BYTES {
            return Err(Error::new("the model's tool calls took more than 32 MiB of the stream"));
        }
        let text = filled(&delta["content"]).or(filled(&delta["refusal"])).unwrap_or("");
        let thinking =
            filled(&delta["reasoning_content"]).or(filled(&delta["reasoning"])).unwrap_or("");
        self.text += text;
        self.thinking += thinking;
        Ok(Delta { text: text.to_owned(), thinking: thinking.to_owned() })
    }

    /// `done` is whether the stream ended with `[DONE]`.
    pub(crate) fn finish(self, done: bool, request: &ProviderRequest) -> Result<Reply, Error> {
        let stop_reason = match self.finish_reason.as_deref() {
            None if !done => {
                return Err(Error::new("the stream ended before the reply did")
                    .with_kind(ErrorKind::Unavailable));
            }
            Some("length") => "max_tokens",
            Some("content_filter") => "content_filter",
            _ if self.calls.is_empty() => "end_turn",
            _ => "tool_use",
        };
        let mut content = Vec::new();
        content.extend((!self.thinking.is_empty()).then(|| Block::thinking(self.thinking, "")));
        content.extend((!self.text.is_empty()).then(|| Block::text(self.text)));
        // Some servers give no id, or `call_0` every time, and the host runs an id only once.
        let earlier = request.messages.iter().flat_map(|message| message.content.tool_uses());
        let mut ids: HashSet<_> = earlier.map(|call| call.id.clone()).collect();
        for mut call in self.calls {
            if call.id.is_empty() || !ids.insert(call.id.clone()) {
                call.id = format!("call_{}", uuid::Uuid::now_v7().simple());
            }
            content.push(call.into_block(stop_reason == "max_tokens")?);
        }
        let mut reply = Reply::new(content);
        (reply.stop_reason, reply.usage) = (Some(stop_reason.to_owned()), self.usage);
        Ok(reply)
    }

    /// A new id starts a new call. Otherwise the index tells which it is, or else it is the last.
    fn add_to_call(&mut self, piece: &Value) {
        let (id, index) = (filled(&piece["id"]), piece["index"].as_u64());
        let known = self.calls.iter().rposition(|call| match id {
            Some(id) => call.id == id && (index.is_none() || call.index == index),
            None => index.is_none() || call.index == index,
        });
        let at = known.unwrap_or_else(|| {
            self.calls.push(Call { index, id: id.unwrap_or("").to_owned(), ..Call::default() });
            self.calls.len() - 1
        });
        let call = &mut self.calls[at];
        if let Some(name) = filled(&piece["function"]["name"]) {
            name.clone_into(&mut call.name);
        }
        match &piece["function"]["arguments"] {
            Value::String(more) => call.arguments += more,
            Value::Null => {}
            whole => call.arguments = whole.to_string(),
        }
    }
}

impl Call {
    fn into_block(self, was_cut: bool) -> Result<Block, Error> {
        let input = match self.arguments.trim() {
            "" if !was_cut => Map::new(),
            arguments => serde_json::from_str(arguments).map_err(|_| {
                Error::new(if was_cut {
                    "the reply reached its token limit in the middle of a tool call"
                } else {
                    "the model wrote a tool call whose arguments are not a JSON object"
                })
            })?,
        };
        Ok(Block::tool_use(self.id, self.name, input))
    }
}

fn filled(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

fn usage(reported: &Value) -> Usage {
    let count = |value: &Value| value.as_u64().unwrap_or(0);
    let mut usage = Usage::default();
    usage.cache_read_input_tokens = count(&reported["prompt_tokens_details"]["cached_tokens"]);
    usage.input_tokens =
        count(&reported["prompt_tokens"]).saturating_sub(usage.cache_read_input_tokens);
    usage.output_tokens = count(&reported["completion_tokens"]);
    usage
}
