//! The body of a Chat Completions request.

use serde_json::{Map, Value, json};
use turnhouse_http::{schema, tool_name};
use turnhouse_sdk::protocol::extension::{ProviderRequest, ToolSpec};

use crate::{dialect::JsonMode, messages, server::Server};

pub(crate) fn body(request: &ProviderRequest, server: &Server) -> Value {
    let (dialect, offers_tools) = (server.dialect, !request.tools.is_empty());
    let mut body = json!({
        "model": request.model_id,
        "stream": true,
        "stream_options": {"include_usage": true},
    });
    body["messages"] = messages::translate(request, server).into();
    if offers_tools {
        body["tools"] = request.tools.iter().map(tool).collect();
    }
    if let Some(temperature) = request.temperature {
        body["temperature"] = temperature.into();
    }
    if let Some(max_tokens) = request.max_tokens {
        body[dialect.max_tokens_field()] = max_tokens.into();
    }
    if let Some((field, effort)) = request.effort.as_ref().map(|it| dialect.effort_field(it)) {
        body[field] = effort;
    }
    if let Some(schema) = &request.output_schema
        && let Some(mode) = dialect.json_mode(offers_tools)
        && let Some(format) = response_format(schema, mode)
    {
        body["response_format"] = format;
    }
    server.omit.take_from(&mut body);
    server.extra_body.add_to(&mut body);
    body
}

fn tool(tool: &ToolSpec) -> Value {
    let function = json!({
        "name": tool_name(&tool.name),
        "description": tool.description,
        "parameters": schema::as_plain_object(&tool.input_schema),
    });
    json!({"type": "function", "function": function})
}

/// None unless the reply is to be an object, which is all that these modes can ask for.
fn response_format(original: &Map<String, Value>, mode: JsonMode) -> Option<Value> {
    original.get("type").filter(|kind| *kind == "object")?;
    Some(match mode {
        JsonMode::AnyObject => json!({"type": "json_object"}),
        JsonMode::Schema => {
            let schema = schema::as_plain_object(original);
            let strict = schema::is_enforceable(&schema);
            let format = json!({"name": "reply", "schema": schema, "strict": strict});
            json!({"type": "json_schema", "json_schema": format})
        }
    })
}
