//! The body of a Messages request.

use serde_json::{Value, json};
use turnhouse_http::{schema, tool_name};
use turnhouse_sdk::protocol::extension::{ProviderRequest, ToolSpec};

use crate::{discovery::Abilities, messages, server::Options};

/// The API has no default. This has room for thinking and a long file.
const USUAL_MAX_TOKENS: u64 = 32_000;
/// For a model whose limit is not known, since asking for more than that is an error.
const CAUTIOUS_MAX_TOKENS: u64 = 8_192;

pub(crate) fn body(request: &ProviderRequest, options: &Options, model: &Abilities) -> Value {
    let usual = model.max_tokens.map_or(CAUTIOUS_MAX_TOKENS, |most| most.min(USUAL_MAX_TOKENS));
    let max_tokens = request.max_tokens.unwrap_or(usual).min(model.max_tokens.unwrap_or(u64::MAX));
    let (messages, effort) = (messages::translate(&request.messages), request.effort.as_deref());
    let mut body = json!({"model": request.model_id, "max_tokens": max_tokens, "stream": true});
    // The API refuses the two together.
    if let Some(thinking) = model.thinking.field(effort, max_tokens, &messages) {
        body["thinking"] = thinking;
    } else if let Some(temperature) = request.temperature {
        body["temperature"] = temperature.into();
    }
    body["messages"] = messages.into();
    if let Some(system) = request.system_prompt.as_deref().and_then(messages::text) {
        body["system"] = json!([system]);
    }
    if !request.tools.is_empty() {
        body["tools"] = request.tools.iter().map(|spec| tool(spec, model)).collect();
    }
    if let Some(effort) = effort.filter(|_| model.takes_effort) {
        body["output_config"]["effort"] = effort.into();
    }
    if let Some(original) = request.output_schema.as_ref().filter(|_| model.enforces_schemas)
        && original.get("type").is_some_and(|kind| kind == "object")
        && let schema = schema::as_plain_object(original)
        && schema::is_enforceable(&schema)
    {
        body["output_config"]["format"] = json!({"type": "json_schema", "schema": schema});
    }
    options.cache.mark(&mut body);
    options.omit.take_from(&mut body);
    options.extra_body.add_to(&mut body);
    body
}

fn tool(spec: &ToolSpec, model: &Abilities) -> Value {
    let mut tool = json!({
        "name": tool_name(&spec.name),
        "description": spec.description,
        "input_schema": schema::as_plain_object(&spec.input_schema),
    });
    // The server otherwise holds back each value until it is whole, so a long one looks stalled.
    if model.streams_tool_input {
        tool["eager_input_streaming"] = true.into();
    }
    tool
}
