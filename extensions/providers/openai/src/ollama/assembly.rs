//! The lines of Ollama's stream, put together into one reply. Each tool call comes whole.

use serde_json::{Value, json};
use turnhouse_http::{Assembly, Delta, IncomingCalls, ReplyEnding, RequestError, items, non_empty};
use turnhouse_sdk::protocol::{Block, Usage, extension::Reply};

/// The reply so far, from the lines of Ollama's own API.
#[derive(Default)]
pub(crate) struct OllamaAssembly {
    incoming: IncomingCalls,
    thinking: String,
    text: String,
    calls: Vec<Block>,
    ending: Option<ReplyEnding>,
    usage: Option<Usage>,
}

impl OllamaAssembly {
    pub(crate) fn new(incoming: IncomingCalls) -> Self {
        Self { incoming, ..Self::default() }
    }
}

impl Assembly for OllamaAssembly {
    fn add(&mut self, line: &Value) -> Result<Delta, RequestError> {
        let message = &line["message"];
        let mut added = Delta::default();
        let text = |field| match &message[field] {
            Value::Null => Ok(""),
            other => other
                .as_str()
                .ok_or_else(|| RequestError::Unreadable(format!("`{field}` that is not text"))),
        };
        added.thinking += text("thinking")?;
        added.text += text("content")?;
        self.thinking += &added.thinking;
        self.text += &added.text;
        for call in items(&message["tool_calls"]) {
            let id = call["id"].as_str().unwrap_or_default();
            let name = call["function"]["name"].as_str().unwrap_or_default();
            let arguments = call["function"]["arguments"].to_string();
            added.hidden_bytes += call.to_string().len();
            self.calls.push(self.incoming.block(id, name, &arguments, false));
        }
        if line["done"] == true {
            added.is_last = true;
            self.ending = Some(ReplyEnding::of(non_empty(&line["done_reason"]).unwrap_or("stop")));
            let (input, output) = (&line["prompt_eval_count"], &line["eval_count"]);
            self.usage = output
                .is_u64()
                .then(|| json!({"input_tokens": input, "output_tokens": output}).into());
        }
        Ok(added)
    }

    fn finish(self, _: bool) -> Result<Reply, RequestError> {
        let ending = self.ending.ok_or(RequestError::Cut)?;
        let thinking = (!self.thinking.is_empty()).then(|| Block::thinking(self.thinking, ""));
        let text = (!self.text.is_empty()).then(|| Block::text(self.text));
        let mut reply = Reply::new(thinking.into_iter().chain(text).chain(self.calls).collect());
        reply.usage = self.usage;
        ending.close(&mut reply);
        Ok(reply)
    }
}
