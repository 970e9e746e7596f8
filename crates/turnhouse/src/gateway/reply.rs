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
};

use super::{Chat, Refusal};

type Events = Subscription<ModelEvent>;

pub(super) struct Completion {
    /// What every chunk repeats.
    head: Value,
    wants_usage: bool,
    /// How much of the reply has been streamed.
    text: String,
    thinking: String,
}

impl Completion {
    pub(super) fn new(chat: &Chat) -> Self {
        let head = json!({
            "id": format!("chatcmpl-{}", uuid::Uuid::now_v7().simple()),
            "object": if chat.is_streamed() { "chat.completion.chunk" } else { "chat.completion" },
            "created": jiff::Timestamp::now().as_second(),
            "model": chat.model,
        });
        Self { head, wants_usage: chat.wants_usage(), text: String::new(), thinking: String::new() }
    }

    pub(super) async fn whole(self, mut events: Events) -> Result<Response, Refusal> {
        let ending = loop {
            if let ModelEvent::Finished(ending) = next(&mut events).await? {
                break ending;
            }
        };
        let mut message = self.rest(&ending);
        message["role"] = "assistant".into();
        if message["content"].is_null() {
            message["content"] =
                if message.get("tool_calls").is_some() { Value::Null } else { "".into() };
        }
        let mut body = self.with_choice("message", message, Some(&ending));
        body["usage"] = ending.usage.map(usage).into();
        Ok(Json(body).into_response())
    }

    /// The head waits for the first event, so that a refusal has its own status.
    pub(super) async fn stream(mut self, mut events: Events) -> Result<Response, Refusal> {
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
                    Err(refusal) => (vec![refusal.body()], true),
                };
                Some((stream::iter(chunks), (this, events, is_over)))
            });
        let chunks = stream::iter([opening]).chain(stream::iter(first)).chain(later.flatten());
        let data = chunks.map(|chunk| chunk.to_string()).chain(stream::iter(["[DONE]".to_owned()]));
        let events = data.map(|data| Ok::<_, Infallible>(Event::default().data(data)));
        Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
    }

    /// With whether they are the last.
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
        let mut rest = self.rest(ending);
        let calls = rest.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten();
        calls.enumerate().for_each(|(index, call)| call["index"] = index.into());
        let mut chunks =
            Vec::from_iter((rest != json!({})).then(|| self.with_choice("delta", rest, None)));
        chunks.push(self.with_choice("delta", json!({}), Some(ending)));
        if let Some(counts) = ending.usage.filter(|_| self.wants_usage) {
            let mut chunk = self.head.clone();
            (chunk["choices"], chunk["usage"]) = (json!([]), usage(counts));
            chunks.push(chunk);
        }
        chunks
    }

    /// What has not been streamed: the calls, and all that a model which cannot stream says.
    fn rest(&self, ending: &ModelEnding) -> Value {
        let (mut text, mut thinking, mut calls) = (String::new(), String::new(), Vec::new());
        for block in &ending.content {
            match &block.kind {
                BlockKind::Text { text: more, .. } => text += more,
                BlockKind::Thinking { thinking: more, .. } => thinking += more,
                BlockKind::ToolUse(call) => {
                    // As OpenAI's own would be, so that the caller does not run it.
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

    fn with_choice(&self, key: &str, said: Value, ending: Option<&ModelEnding>) -> Value {
        let mut body = self.head.clone();
        body["choices"] =
            json!([{"index": 0, key: said, "finish_reason": ending.map(finish_reason)}]);
        body
    }
}

/// An ending with an error is one, except that a refusal which came as a reply is passed on as one.
async fn next(events: &mut Events) -> Result<ModelEvent, Refusal> {
    match events.next().await? {
        ModelEvent::Finished(ref ending)
            if let Some(error) = &ending.error
                && finish_reason(ending) != "content_filter" =>
        {
            Err(Refusal::Call(error.clone(), ending.reported.clone().unwrap_or_default()))
        }
        event => Ok(event),
    }
}

fn finish_reason(ending: &ModelEnding) -> &'static str {
    let is_call = |block: &Block| matches!(block.kind, BlockKind::ToolUse(_));
    match ending.stop_reason.as_deref() {
        Some("max_tokens" | "repetition" | "length") => "length",
        Some("content_filter" | "refusal") => "content_filter",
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
