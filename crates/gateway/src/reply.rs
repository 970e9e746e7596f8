//! From the events of `model.stream` to a chat completion, whole or in chunks.

use std::convert::Infallible;

use axum::{
    Json,
    response::{
        IntoResponse, Response,
        sse::{Event, KeepAlive, Sse},
    },
};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use turnhouse_client::Subscription;
use turnhouse_protocol::{
    Block, BlockKind, Usage,
    api::{ModelEnding, ModelEvent},
    extension::StopReason,
};

use crate::{ApiError, ChatRequest};

type Events = Subscription<ModelEvent>;

/// One reply on its way to a client.
pub(crate) struct Completion {
    /// What every chunk repeats.
    head: Value,
    wants_usage: bool,
    /// The text and the thinking that have been streamed so far.
    text: String,
    thinking: String,
}

impl Completion {
    pub(crate) fn new(chat: &ChatRequest) -> Self {
        let head = json!({
            "id": format!("chatcmpl-{}", uuid::Uuid::now_v7().simple()),
            "object": if chat.is_streamed() { "chat.completion.chunk" } else { "chat.completion" },
            "created": jiff::Timestamp::now().as_second(),
            "model": chat.model,
        });
        Self { head, wants_usage: chat.wants_usage(), text: String::new(), thinking: String::new() }
    }

    /// Waits for the call to end, and responds with one JSON object.
    pub(crate) async fn whole(self, mut events: Events) -> Result<Response, ApiError> {
        let ending = loop {
            if let ModelEvent::Finished(ending) = next(&mut events).await? {
                break ending;
            }
        };
        let mut message = self.unsent(&ending);
        message["role"] = "assistant".into();
        if message["content"].is_null() {
            message["content"] =
                if message.get("tool_calls").is_some() { Value::Null } else { "".into() };
        }
        let mut body = self.with_choice("message", message, Some(&ending));
        body["usage"] = ending.usage.map(usage).into();
        Ok(Json(body).into_response())
    }

    /// Responds with server-sent events. The HTTP head waits for the first event, so that a call
    /// which fails at once has the status that says why.
    pub(crate) async fn stream(mut self, mut events: Events) -> Result<Response, ApiError> {
        let first = next(&mut events).await?;
        let opening = self.with_choice("delta", json!({"role": "assistant", "content": ""}), None);
        let (first, is_over) = self.chunks(first);
        let later =
            stream::unfold((self, events, is_over), |(mut this, mut events, is_over)| async move {
                if is_over {
                    return None;
                }
                let (chunks, is_over) = match next(&mut events).await {
                    Ok(event) => this.chunks(event),
                    Err(error) => (vec![error.body()], true),
                };
                Some((stream::iter(chunks), (this, events, is_over)))
            });
        let chunks = stream::iter([opening]).chain(stream::iter(first)).chain(later.flatten());
        let data = chunks.map(|chunk| chunk.to_string()).chain(stream::iter(["[DONE]".to_owned()]));
        let events = data.map(|data| Ok::<_, Infallible>(Event::default().data(data)));
        Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
    }

    /// The chunks for one event, and whether they are the last.
    fn chunks(&mut self, event: ModelEvent) -> (Vec<Value>, bool) {
        let delta = match event {
            ModelEvent::TextDelta { text, .. } => {
                self.text += &text;
                json!({"content": text})
            }
            ModelEvent::ThinkingDelta { text, .. } => {
                self.thinking += &text;
                json!({"reasoning_content": text})
            }
            ModelEvent::Finished(ending) => return (self.last_chunks(&ending), true),
            _ => return (Vec::new(), false),
        };
        (vec![self.with_choice("delta", delta, None)], false)
    }

    fn last_chunks(&self, ending: &ModelEnding) -> Vec<Value> {
        let mut rest = self.unsent(ending);
        if let Some(Value::Array(calls)) = rest.get_mut("tool_calls") {
            for (index, call) in calls.iter_mut().enumerate() {
                call["index"] = index.into();
            }
        }
        let mut chunks = Vec::new();
        if rest != json!({}) {
            chunks.push(self.with_choice("delta", rest, None));
        }
        chunks.push(self.with_choice("delta", json!({}), Some(ending)));
        if self.wants_usage
            && let Some(counts) = ending.usage
        {
            let mut chunk = self.head.clone();
            chunk["choices"] = json!([]);
            chunk["usage"] = usage(counts);
            chunks.push(chunk);
        }
        chunks
    }

    /// What has not been streamed: the calls, and all that a model which cannot stream says.
    fn unsent(&self, ending: &ModelEnding) -> Value {
        let mut text = String::new();
        let mut thinking = String::new();
        let mut calls = Vec::new();
        for block in &ending.content {
            match &block.kind {
                BlockKind::Text { text: more, .. } => text += more,
                BlockKind::Thinking { thinking: more, .. } => thinking += more,
                BlockKind::ToolUse(call) => {
                    // Malformed input stays malformed, as from OpenAI, so the client does not run it.
                    let arguments = if call.input_fault.is_some() {
                        "{".into()
                    } else {
                        json!(call.input).to_string()
                    };
                    let function = json!({"name": call.name, "arguments": arguments});
                    calls.push(json!({"id": call.id, "type": "function", "function": function}));
                }
                _ => {}
            }
        }
        let mut rest = json!({});
        for (key, whole, streamed) in
            [("content", text, &self.text), ("reasoning_content", thinking, &self.thinking)]
        {
            if let Some(unsent) = whole.strip_prefix(streamed).filter(|unsent| !unsent.is_empty()) {
                rest[key] = unsent.into();
            }
        }
        if !calls.is_empty() {
            rest["tool_calls"] = calls.into();
        }
        rest
    }

    fn with_choice(&self, key: &str, message: Value, ending: Option<&ModelEnding>) -> Value {
        let mut body = self.head.clone();
        body["choices"] =
            json!([{"index": 0, key: message, "finish_reason": ending.map(finish_reason)}]);
        body
    }
}

/// The next event, or the error that the call ended with. A model's refusal to answer is not an
/// error here: OpenAI's clients expect a reply whose `finish_reason` is `content_filter`.
async fn next(events: &mut Events) -> Result<ModelEvent, ApiError> {
    match events.next().await? {
        ModelEvent::Finished(ref ending)
            if let Some(error) = &ending.error
                && stop_reason(ending) != StopReason::Refusal =>
        {
            Err(ApiError::Call(error.clone(), ending.reported.clone().unwrap_or_default().into()))
        }
        event => Ok(event),
    }
}

fn stop_reason(ending: &ModelEnding) -> StopReason {
    StopReason::of(ending.stop_reason.as_deref())
}

fn finish_reason(ending: &ModelEnding) -> &'static str {
    let is_call = |block: &Block| matches!(block.kind, BlockKind::ToolUse(_));
    match stop_reason(ending) {
        StopReason::Cut => "length",
        StopReason::Refusal => "content_filter",
        _ if ending.content.iter().any(is_call) => "tool_calls",
        _ => "stop",
    }
}

fn usage(usage: Usage) -> Value {
    json!({
        "prompt_tokens": usage.all_input_tokens(),
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.all_input_tokens().saturating_add(usage.output_tokens),
        "prompt_tokens_details": {"cached_tokens": usage.cache_read_input_tokens},
    })
}
