//! OpenAI's Chat Completions API.

mod fold;
mod request;

use serde_json::{Value, json};
use turnhouse_protocol::{BlockKind, WireApi, api::ModelEnding};

use crate::{
    api::{Api, Finish, Piece, Relay, rename_model},
    error::ApiError,
    request::{Draft, Object, draft::arguments},
};

pub(crate) struct Chat {
    /// What every chunk repeats.
    head: Value,
    wants_usage: bool,
    calls: usize,
}

impl Api for Chat {
    const WIRE: WireApi = WireApi::Chat;
    const DONE: Option<&str> = Some("[DONE]");

    fn read(body: &Object<'_>, draft: &mut Draft) -> Result<Self, ApiError> {
        request::read(body, draft)?;
        let options = body.object("stream_options")?;
        let asks = options.map(|options| options.get("include_usage")).transpose()?.flatten();
        let wants_usage = asks == Some(true) || body.get("stream")? != Some(true);
        Ok(Self { head: Value::Null, wants_usage, calls: 0 })
    }

    fn open(&mut self, model: &str, call_id: &str) -> Vec<Value> {
        self.head = json!({
            "id": format!("chatcmpl-{call_id}"),
            "object": "chat.completion.chunk",
            "created": jiff::Timestamp::now().as_second(),
            "model": model,
        });
        vec![self.chunk(json!({"role": "assistant", "content": ""}), None)]
    }

    fn write(&mut self, piece: Piece<'_>) -> Vec<Value> {
        let delta = match piece {
            Piece::Text(text) => json!({"content": text}),
            Piece::Thinking(text) => json!({"reasoning_content": text}),
            Piece::Block(block) => {
                let BlockKind::ToolUse(call) = &block.kind else { return Vec::new() };
                let function = json!({"name": call.name, "arguments": arguments(call)});
                let index = self.calls;
                self.calls += 1;
                let call = json!({"index": index, "id": call.id, "type": "function", "function": function});
                json!({"tool_calls": [call]})
            }
        };
        vec![self.chunk(delta, None)]
    }

    fn close(&mut self, ending: &ModelEnding) -> Vec<Value> {
        let reason = match Finish::of(ending) {
            Finish::Complete => "stop",
            Finish::ToolCalls => "tool_calls",
            Finish::Cut => "length",
            Finish::Refusal => "content_filter",
        };
        let refusal = ending.error.as_ref().and_then(|error| error.detail.as_ref());
        let delta = refusal.map_or(json!({}), |words| json!({"refusal": words}));
        let mut chunks = vec![self.chunk(delta, Some(reason))];
        if let Some(usage) = ending.usage.filter(|_| self.wants_usage) {
            let mut chunk = self.head.take();
            chunk["choices"] = json!([]);
            chunk["usage"] = json!({
                "prompt_tokens": usage.all_input_tokens(),
                "completion_tokens": usage.output_tokens,
                "total_tokens": usage.all_input_tokens().saturating_add(usage.output_tokens),
                "prompt_tokens_details": {"cached_tokens": usage.cache_read_input_tokens},
            });
            chunks.push(chunk);
        }
        chunks
    }

    /// The provider always asks for the usage. A client that did not expects a choice in each chunk.
    fn relay(&mut self, chunk: &mut Value, model: &str) -> Relay {
        rename_model(Some(chunk), model);
        if self.wants_usage || chunk["choices"].get(0).is_some() {
            Relay::Now
        } else {
            Relay::Never
        }
    }

    fn fold(events: Vec<Value>) -> Value {
        fold::fold(events)
    }
}

impl Chat {
    fn chunk(&self, delta: Value, finish_reason: Option<&str>) -> Value {
        let mut choice = json!({"index": 0, "finish_reason": finish_reason});
        choice["delta"] = delta;
        let mut chunk = self.head.clone();
        chunk["choices"] = Value::Array(vec![choice]);
        chunk
    }
}
