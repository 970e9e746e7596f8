//! OpenAI's embeddings API. There is no translation of it: only a provider that speaks it serves it.

use serde_json::Value;
use turnhouse_protocol::{Message, Role, WireApi, api::ModelEnding};

use crate::{
    api::{Api, Piece, Relay, rename_model},
    error::ApiError,
    request::{Draft, Object},
};

pub(crate) struct Embeddings;

impl Api for Embeddings {
    const WIRE: WireApi = WireApi::Embeddings;

    /// Texts become messages, where guards, budgets and capture see them.
    fn read(body: &Object<'_>, draft: &mut Draft) -> Result<Self, ApiError> {
        if body.peek("stream").is_some_and(|stream| *stream == true) {
            return Err(body.invalid("stream", "embeddings are not streamed; leave it out"));
        }
        body.skip(&["input"]);
        let texts = match body.peek("input") {
            Some(Value::String(text)) => vec![text.clone()],
            Some(Value::Array(items)) if items.is_empty() => {
                return Err(body.invalid("input", "it is empty"));
            }
            Some(input) if is_text(input) => body.require("input")?,
            // As long as the tokens are many, so that a budget makes room for them.
            Some(tokens @ Value::Array(_)) => {
                vec!["... ".repeat(tokens.to_string().matches(',').count() / 2 + 1)]
            }
            _ => return Err(body.invalid("input", "it must be a string, or a list of them")),
        };
        draft.messages.extend(texts.into_iter().map(|text| Message::new(Role::User, text)));
        draft.sampling.max_tokens = Some(1);
        body.untranslatable(
            Some("model"),
            "only the `openai` plugin's endpoints have embeddings, and with a before_request hook, \
             only of text",
        );
        Ok(Self)
    }

    fn open(&mut self, _: &str, _: &str) -> Vec<Value> {
        Vec::new()
    }

    fn write(&mut self, _: Piece<'_>) -> Vec<Value> {
        Vec::new()
    }

    fn close(&mut self, _: &ModelEnding) -> Vec<Value> {
        Vec::new()
    }

    fn relay(&mut self, event: &mut Value, model: &str) -> Relay {
        rename_model(Some(event), model);
        Relay::Now
    }

    /// The first event is the answer less its `data`, and the others are that.
    fn fold(events: Vec<Value>) -> Value {
        let mut events = events.into_iter();
        let mut body = events.next().unwrap_or_default();
        body["data"] = events.collect();
        body
    }
}

/// Whether an `input` is text, as opposed to tokens.
pub(crate) fn is_text(input: &Value) -> bool {
    input.is_string() || input.get(0).is_some_and(Value::is_string)
}
