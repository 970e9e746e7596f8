//! The lines of Ollama's stream, put together into one reply. Each tool call comes whole.

use serde_json::{Value, json};
use turnhouse_http::{Assembly, Delta, Ending, Failure, IncomingCalls, filled, items};
use turnhouse_sdk::protocol::{Block, Usage, extension::Reply};

#[derive(Default)]
pub(crate) struct Lines {
    incoming: IncomingCalls,
    thinking: String,
    text: String,
    calls: Vec<Block>,
    ending: Option<Ending>,
    usage: Option<Usage>,
}

impl Lines {
    pub(crate) fn new(incoming: IncomingCalls) -> Self {
        Self { incoming, ..Self::default() }
    }
}

impl Assembly for Lines {
    fn add(&mut self, line: &Value) -> Result<Delta, Failure> {
        let (message, mut added) = (&line["message"], Delta::default());
        let text = |field| match &message[field] {
            Value::Null => Ok(""),
            other => other
                .as_str()
                .ok_or_else(|| Failure::Unreadable(format!("`{field}` that is not text"))),
        };
        added.thinking += text("thinking")?;
        added.text += text("content")?;
        self.thinking += &added.thinking;
        self.text += &added.text;
        for call in items(&message["tool_calls"]) {
            let (id, function) = (call["id"].as_str().unwrap_or_default(), &call["function"]);
            let name = function["name"].as_str().unwrap_or_default();
            added.hidden_bytes += call.to_string().len();
            self.calls.push(self.incoming.block(
                id,
                name,
                &function["arguments"].to_string(),
                false,
            ));
        }
        if line["done"] == true {
            added.is_last = true;
            self.ending = Some(Ending::of(filled(&line["done_reason"]).unwrap_or("stop")));
            let (input, output) = (&line["prompt_eval_count"], &line["eval_count"]);
            self.usage = output
                .is_u64()
                .then(|| json!({"input_tokens": input, "output_tokens": output}).into());
        }
        Ok(added)
    }

    fn finish(self, _: bool) -> Result<Reply, Failure> {
        let ending = self.ending.ok_or(Failure::Cut)?;
        let thinking = (!self.thinking.is_empty()).then(|| Block::thinking(self.thinking, ""));
        let text = (!self.text.is_empty()).then(|| Block::text(self.text));
        let mut reply = Reply::new(thinking.into_iter().chain(text).chain(self.calls).collect());
        reply.usage = self.usage;
        ending.close(&mut reply);
        Ok(reply)
    }
}
