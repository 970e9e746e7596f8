//! OpenAI's Responses API. Nothing is stored at the server: each request has the whole history, with
//! the model's reasoning in the encrypted form that it came in.

mod assembly;
mod input;

pub(crate) use assembly::Items;
use serde_json::{Value, json};
use turnhouse_http::{FittedTool, schema};

use crate::call::Call;

/// Those of its top-level fields that an option may want to change.
#[rustfmt::skip]
pub(crate) const FIELDS: &[&str] = &[
    "access_programs", "include", "max_output_tokens", "metadata", "moderation",
    "parallel_tool_calls", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention",
    "reasoning", "safety_identifier", "service_tier", "store", "temperature", "text", "top_p",
    "truncation", "user",
];
const LEAST_MAX_TOKENS: u64 = 16;

pub(crate) fn body(call: &Call<'_>) -> Value {
    let request = &call.request;
    let mut body = json!({
        "model": request.model_id,
        "stream": true,
        "store": false,
        "include": ["reasoning.encrypted_content"],
        "reasoning": {"summary": "auto"},
    });
    body["input"] = input::translate(call).into();
    if let Some(system) = &request.system_prompt {
        body["instructions"] = system.as_str().into();
    }
    if !request.tools.is_empty() {
        body["tools"] = call.tools.tools().iter().map(tool).collect();
    }
    if let Some(temperature) = request.temperature {
        body["temperature"] = temperature.into();
    }
    if let Some(max_tokens) = request.max_tokens {
        body["max_output_tokens"] = max_tokens.max(LEAST_MAX_TOKENS).into();
    }
    if let Some(effort) = &request.effort {
        body["reasoning"]["effort"] = effort.as_str().into();
    }
    if let Some(schema) = request.output_schema.as_ref().and_then(schema::for_reply) {
        let strict = schema::is_enforceable(&schema);
        body["text"]["format"] =
            json!({"type": "json_schema", "name": "reply", "schema": schema, "strict": strict});
    }
    if let Some(key) = &request.cache_key {
        body["prompt_cache_key"] = key.as_str().into();
    }
    body
}

/// Unless told otherwise, the server makes a schema strict, and so every optional input required.
fn tool(FittedTool { name, description, schema, .. }: &FittedTool) -> Value {
    json!({"type": "function", "name": name, "description": description, "parameters": schema, "strict": false})
}
