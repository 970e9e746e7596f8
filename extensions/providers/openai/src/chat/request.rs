//! The body of a Chat Completions request.

use serde_json::{Value, json};
use turnhouse_http::{Body, FittedTool, set_present};
use turnhouse_sdk::protocol::{Controls, ToolChoice, WireApi};

use super::messages;
use crate::{call::Call, dialect::Dialect, reply_format::ReplyFormat};

/// The caller's own request, if it is in this API. The host needs the usage, whatever that asks for.
pub(crate) fn original(call: &Call<'_>) -> Option<Body> {
    let mut body = Body::original(&call.request, WireApi::Chat)?;
    ask_for_usage(call, &mut body.json);
    Some(body)
}

/// Takes out of `controls` what it honours.
pub(crate) fn body(call: &Call<'_>, controls: &mut Controls) -> Value {
    let request = &call.request;
    let dialect = call.server.dialect;
    let mut body = json!({"model": request.model_id, "stream": true});
    ask_for_usage(call, &mut body);
    body["messages"] = messages::translate(call).into();
    if !request.tools.is_empty() {
        offer_tools(call, controls, &mut body);
    }
    let seed = if dialect == Dialect::Mistral { "random_seed" } else { "seed" };
    set_present(
        &mut body,
        [
            ("temperature", json!(request.temperature)),
            ("top_p", json!(controls.top_p.take())),
            ("top_k", json!(controls.top_k.take())),
            (seed, json!(controls.seed.take())),
            ("frequency_penalty", json!(controls.frequency_penalty.take())),
            ("presence_penalty", json!(controls.presence_penalty.take())),
            // The host looks for those that are more than the API takes.
            ("stop", controls.stop.iter().take(4).map(String::as_str).collect()),
        ],
    );
    if let Some(max_tokens) = request.max_tokens {
        body[max_tokens_field(call)] = max_tokens.into();
    }
    match (dialect, request.effort.as_deref()) {
        (_, None) => {}
        (Dialect::OpenRouter, Some(effort)) => body["reasoning"] = json!({"effort": effort}),
        (Dialect::DeepSeek, Some("none")) => body["thinking"] = json!({"type": "disabled"}),
        (_, Some(effort)) => body["reasoning_effort"] = effort.into(),
    }
    let format = match controls.response_format.take() {
        Some(asked) => Some(ReplyFormat::asked(request, asked)),
        None => format_of_turn(call),
    };
    set_present(&mut body, [("response_format", json!(format.map(ReplyFormat::for_chat)))]);
    ask_for_caching(call, controls, &mut body);
    body
}

/// Mistral refuses the field, and sends the usage unasked.
fn ask_for_usage(call: &Call<'_>, body: &mut Value) {
    if call.server.dialect != Dialect::Mistral {
        let mut options = body["stream_options"].as_object().cloned().unwrap_or_default();
        options.insert("include_usage".into(), true.into());
        body["stream_options"] = options.into();
    }
}

fn offer_tools(call: &Call<'_>, controls: &mut Controls, body: &mut Value) {
    let mut tools = Vec::from_iter(call.tools.tools());
    let choice = match controls.tool_choice.take() {
        None => Value::Null,
        Some(ToolChoice::None) => "none".into(),
        // These take only a word.
        Some(ToolChoice::Tool(name))
            if matches!(call.server.dialect, Dialect::LlamaCpp | Dialect::LmStudio) =>
        {
            let name = call.tools.sent_name(&name);
            tools.retain(|tool| tool.name == name);
            "required".into()
        }
        Some(ToolChoice::Tool(name)) => {
            json!({"type": "function", "function": {"name": call.tools.sent_name(&name)}})
        }
        Some(_) => "required".into(),
    };
    body["tools"] = tools.into_iter().map(FittedTool::as_function).collect();
    let parallel = json!(controls.parallel_tool_calls.take());
    set_present(body, [("tool_choice", choice), ("parallel_tool_calls", parallel)]);
    if call.tools.has_strict() {
        controls.strict.clear();
    }
}

/// OpenAI's reasoning models refuse the old name, and several servers ignore the new one.
fn max_tokens_field(call: &Call<'_>) -> &'static str {
    let takes_new = matches!(call.server.dialect, Dialect::OpenAi | Dialect::Azure | Dialect::Groq);
    if takes_new == call.quirks.swaps_limit_field { "max_tokens" } else { "max_completion_tokens" }
}

/// As much of the turn's output schema as this server can take.
fn format_of_turn(call: &Call<'_>) -> Option<ReplyFormat> {
    let format = ReplyFormat::of_turn(&call.request)?;
    match call.server.dialect {
        Dialect::OpenAi | Dialect::Azure => Some(format),
        // Its structured output cannot be streamed.
        Dialect::Groq => None,
        // The others refuse the two together, or bind the reply so that it can call nothing.
        _ if !call.request.tools.is_empty() => None,
        Dialect::DeepSeek => Some(ReplyFormat::AnyObject),
        _ => Some(format),
    }
}

/// Most services cache unasked, but find a prefix again more often with a key. Claude must be asked.
fn ask_for_caching(call: &Call<'_>, controls: &mut Controls, body: &mut Value) {
    let takes_key =
        [Dialect::OpenAi, Dialect::Azure, Dialect::Mistral].iter().any(|it| call.is(*it));
    let own = call.request.cache_key.clone().filter(|_| takes_key);
    set_present(body, [("prompt_cache_key", json!(controls.prompt_cache_key.take().or(own)))]);
    // The router of `openrouter/auto` may choose Claude too.
    let model = &call.request.model_id;
    let may_be_claude = model.contains("anthropic/") || model.starts_with("openrouter/");
    if call.is(Dialect::OpenRouter) && may_be_claude {
        body["cache_control"] = json!({"type": "ephemeral"});
        controls.cache_control = None;
    }
}
