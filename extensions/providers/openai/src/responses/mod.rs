//! OpenAI's Responses API. Nothing is stored at the server: each request has the whole history, with
//! the model's reasoning in the encrypted form that it came in.

mod assembly;
mod input;

pub(crate) use assembly::ResponsesAssembly;
use serde_json::{Value, json};
use turnhouse_http::{FittedTool, set_present};
use turnhouse_sdk::protocol::{Controls, ToolChoice};

use crate::{call::Call, reply_format::ReplyFormat};

/// Those of its top-level fields that an option may want to change.
#[rustfmt::skip]
pub(crate) const FIELDS: &[&str] = &[
    "access_programs", "include", "max_output_tokens", "metadata", "moderation",
    "parallel_tool_calls", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention",
    "reasoning", "safety_identifier", "service_tier", "store", "temperature", "text", "top_p",
    "truncation", "user",
];
const LEAST_MAX_TOKENS: u64 = 16;

/// Takes out of `controls` what it honours.
pub(crate) fn body(call: &Call<'_>, controls: &mut Controls) -> Value {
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
        let choice = controls.tool_choice.take().map(|choice| match choice {
            ToolChoice::None => "none".into(),
            ToolChoice::Tool(name) => {
                json!({"type": "function", "name": call.tools.sent_name(&name)})
            }
            _ => "required".into(),
        });
        let parallel = json!(controls.parallel_tool_calls.take());
        set_present(&mut body, [("tool_choice", json!(choice)), ("parallel_tool_calls", parallel)]);
        if call.tools.has_strict() {
            controls.strict.clear();
        }
    }
    let cache_key = controls.prompt_cache_key.take().or_else(|| request.cache_key.clone());
    set_present(
        &mut body,
        [
            ("temperature", json!(request.temperature)),
            ("top_p", json!(controls.top_p.take())),
            ("prompt_cache_key", json!(cache_key)),
        ],
    );
    if let Some(max_tokens) = request.max_tokens {
        body["max_output_tokens"] = max_tokens.max(LEAST_MAX_TOKENS).into();
    }
    if let Some(effort) = &request.effort {
        body["reasoning"]["effort"] = effort.as_str().into();
    }
    let format = match controls.response_format.take() {
        Some(asked) => Some(ReplyFormat::asked(request, asked)),
        None => ReplyFormat::of_turn(request),
    };
    if let Some(format) = format {
        body["text"]["format"] = format.for_responses();
    }
    body
}

/// Unless told otherwise, the server makes a schema strict, and so every optional input required.
fn tool(FittedTool { name, description, schema, is_strict, .. }: &FittedTool) -> Value {
    json!({"type": "function", "name": name, "description": description, "parameters": schema, "strict": is_strict})
}
