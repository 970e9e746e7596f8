//! The body of a Chat Completions request.

use serde_json::{Value, json};
use turnhouse_http::{FittedTool, schema};

use super::messages;
use crate::{call::Call, dialect::Dialect};

pub(crate) fn body(call: &Call<'_>) -> Value {
    let (request, dialect) = (&call.request, call.server.dialect);
    let mut body = json!({"model": request.model_id, "stream": true});
    // Mistral refuses the field, and sends the usage unasked.
    if dialect != Dialect::Mistral {
        body["stream_options"] = json!({"include_usage": true});
    }
    body["messages"] = messages::translate(call).into();
    if !request.tools.is_empty() {
        body["tools"] = call.tools.tools().iter().map(FittedTool::as_function).collect();
    }
    if let Some(temperature) = request.temperature {
        body["temperature"] = temperature.into();
    }
    if let Some(max_tokens) = request.max_tokens {
        body[max_tokens_field(call)] = max_tokens.into();
    }
    match (dialect, request.effort.as_deref()) {
        (_, None) => {}
        (Dialect::OpenRouter, Some(effort)) => body["reasoning"] = json!({"effort": effort}),
        (Dialect::DeepSeek, Some("none")) => body["thinking"] = json!({"type": "disabled"}),
        (_, Some(effort)) => body["reasoning_effort"] = effort.into(),
    }
    if let Some(format) = response_format(call) {
        body["response_format"] = format;
    }
    ask_for_caching(call, &mut body);
    body
}

/// OpenAI's reasoning models refuse the old name, and several servers ignore the new one.
fn max_tokens_field(call: &Call<'_>) -> &'static str {
    let takes_new = matches!(call.server.dialect, Dialect::OpenAi | Dialect::Azure | Dialect::Groq);
    if takes_new == call.quirks.swaps_limit_field { "max_tokens" } else { "max_completion_tokens" }
}

fn response_format(call: &Call<'_>) -> Option<Value> {
    let schema = schema::for_reply(call.request.output_schema.as_ref()?)?;
    match call.server.dialect {
        Dialect::OpenAi | Dialect::Azure => {}
        // Its structured output cannot be streamed.
        Dialect::Groq => return None,
        // The others refuse the two together, or bind the reply so that it can call nothing.
        _ if !call.request.tools.is_empty() => return None,
        Dialect::DeepSeek => return Some(json!({"type": "json_object"})),
        _ => {}
    }
    let strict = schema::is_enforceable(&schema);
    let format = json!({"name": "reply", "schema": schema, "strict": strict});
    Some(json!({"type": "json_schema", "json_schema": format}))
}

/// Most services cache unasked, but find a prefix again more often with a key. Claude must be asked.
fn ask_for_caching(call: &Call<'_>, body: &mut Value) {
    let takes_key =
        [Dialect::OpenAi, Dialect::Azure, Dialect::Mistral].iter().any(|it| call.is(*it));
    if let Some(key) = call.request.cache_key.as_deref().filter(|_| takes_key) {
        body["prompt_cache_key"] = key.into();
    }
    // The router of `openrouter/auto` may choose Claude too.
    let model = &call.request.model_id;
    let may_be_claude = model.contains("anthropic/") || model.starts_with("openrouter/");
    if call.is(Dialect::OpenRouter) && may_be_claude {
        body["cache_control"] = json!({"type": "ephemeral"});
    }
}
