//! The body of a Messages request.

use serde_json::{Value, json};
use turnhouse_http::{FittedTool, Toolset, schema};
use turnhouse_sdk::protocol::extension::ProviderRequest;

use crate::{discovery::Abilities, messages, server::Options, thinking::NO_EFFORT};

/// The API has no default. This has room for thinking and a long file.
const USUAL_MAX_TOKENS: u64 = 32_000;
/// What Anthropic asks for at its two highest efforts, whose thinking alone can fill the usual.
const GENEROUS_MAX_TOKENS: u64 = 64_000;
/// For a model whose limit is not known, since asking for more than that is an error.
const CAUTIOUS_MAX_TOKENS: u64 = 8_192;

pub(crate) fn body(
    request: &ProviderRequest,
    tools: &Toolset,
    options: &Options,
    model: &Abilities,
) -> Value {
    let (messages, max_tokens) =
        (messages::translate(&request.messages, tools), max_tokens(request, model));
    let is_off = request.effort.as_deref() == Some(NO_EFFORT);
    let effort = request.effort.as_deref().filter(|_| !is_off);
    let mut body = json!({"model": request.model_id, "max_tokens": max_tokens, "stream": true});
    let thinking = model.thinking.field(effort, max_tokens, &messages).filter(|_| !is_off);
    // The API refuses the two together.
    if let Some(thinking) = thinking {
        body["thinking"] = thinking;
    } else if let Some(temperature) = request.temperature {
        body["temperature"] = temperature.into();
    }
    if let Some(kind) = model.no_thinking.filter(|_| is_off) {
        body["thinking"] = json!({"type": kind});
    }
    body["messages"] = messages.into();
    if let Some(system) = request.system_prompt.as_deref().and_then(messages::text) {
        body["system"] = json!([system]);
    }
    if !request.tools.is_empty() {
        body["tools"] = tools.tools().iter().map(|fitted| tool(fitted, model)).collect();
    }
    if let Some(effort) = effort.filter(|_| model.takes_effort) {
        body["output_config"]["effort"] = effort.into();
    }
    if let Some(original) = request.output_schema.as_ref().filter(|_| model.enforces_schemas)
        && let Some(schema) = schema::for_reply(original)
        && schema::is_enforceable(&schema)
    {
        body["output_config"]["format"] = json!({"type": "json_schema", "schema": schema});
    }
    options.cache.mark(&mut body);
    options.omit.take_from(&mut body);
    options.extra_body.add_to(&mut body);
    body
}

fn max_tokens(request: &ProviderRequest, model: &Abilities) -> u64 {
    let usual = match request.effort.as_deref() {
        _ if model.max_tokens.is_none() && !model.writes_at_length => CAUTIOUS_MAX_TOKENS,
        Some("xhigh" | "max") => GENEROUS_MAX_TOKENS,
        _ => USUAL_MAX_TOKENS,
    };
    request.max_tokens.unwrap_or(usual).min(model.max_tokens.unwrap_or(u64::MAX))
}

fn tool(FittedTool { name, description, schema, .. }: &FittedTool, model: &Abilities) -> Value {
    let mut tool = json!({"name": name, "description": description, "input_schema": schema});
    // The server otherwise holds back each value until it is whole, so a long one looks stalled.
    if model.streams_tool_input {
        tool["eager_input_streaming"] = true.into();
    }
    tool
}
