//! The body of a Messages request.

use serde_json::{Value, json};
use turnhouse_http::{Body, FittedTool, RequestError, Toolset, Unsupported, schema, set_present};
use turnhouse_sdk::protocol::{Controls, ToolChoice, WireApi, extension::ProviderRequest};

use crate::{cache, discovery::Abilities, messages, server::Options, thinking::NO_EFFORT};

/// The API has no default for `max_tokens`. This leaves room for thinking and a long file.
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
    unsupported: Unsupported,
) -> Result<Body, RequestError> {
    let mut body = match Body::original(request, WireApi::Messages) {
        // Behind an alias, the caller cannot know the model's limit.
        Some(mut body) => {
            let most = max_tokens(request, model);
            body.json["max_tokens"] = most.into();
            let budget = body.json.pointer_mut("/thinking/budget_tokens");
            if let Some(budget) =
                budget.filter(|it| request.max_tokens > Some(most) && it.as_u64() >= Some(most))
            {
                *budget = (most / 4 * 3).into();
            }
            body
        }
        None => {
            let mut controls = request.controls.as_deref().cloned().unwrap_or_default();
            let mut json = translate(request, tools, model, &mut controls);
            match controls.cache_control.take() {
                Some(marks) => cache::mark_as_asked(&mut json, marks),
                None => options.cache.mark(&mut json),
            }
            Body::translated(request, json, controls.into_losses(), unsupported)?
        }
    };
    options.omit.remove_from(&mut body.json);
    options.extra_body.add_to(&mut body.json);
    Ok(body)
}

/// Takes out of `controls` what it honours.
fn translate(
    request: &ProviderRequest,
    tools: &Toolset,
    model: &Abilities,
    controls: &mut Controls,
) -> Value {
    let messages = messages::translate(&request.messages, tools);
    let max_tokens = max_tokens(request, model);
    let choice = tool_choice(controls, tools);
    // The API refuses thinking together with a call that is forced.
    let is_forced = choice["type"] == "any" || choice["type"] == "tool";
    let is_off = is_forced || request.effort.as_deref() == Some(NO_EFFORT);
    let effort = request.effort.as_deref().filter(|_| !is_off);
    let mut body = json!({"model": request.model_id, "max_tokens": max_tokens, "stream": true});
    // It also refuses most sampling together with thinking, and `top_p` beside a temperature.
    match model.thinking.field(effort, max_tokens, &messages).filter(|_| !is_off) {
        Some(thinking) => {
            body["thinking"] = thinking;
            controls.untranslated.extend(request.temperature.map(|_| "temperature".into()));
        }
        None => {
            let top_p = controls.top_p.take_if(|_| request.temperature.is_none());
            let (temperature, top_k) = (json!(request.temperature), json!(controls.top_k.take()));
            let sampling =
                [("temperature", temperature), ("top_p", json!(top_p)), ("top_k", top_k)];
            set_present(&mut body, sampling);
            let is_asked = request.effort.as_deref().is_some_and(|effort| effort != NO_EFFORT);
            if is_asked && (is_off || !model.takes_effort) {
                controls.untranslated.push("effort".into());
            }
        }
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
        set_present(&mut body, [("tool_choice", choice)]);
    }
    if model.enforces_schemas {
        controls.strict.clear();
    }
    // It refuses a sequence of only white space, which the host then looks for itself.
    let stop = controls.stop.iter().filter(|sequence| !sequence.trim().is_empty());
    set_present(&mut body, [("stop_sequences", stop.map(String::as_str).collect())]);
    if let Some(effort) = effort.filter(|_| model.takes_effort) {
        body["output_config"]["effort"] = effort.into();
    }
    if let Some(original) = request.output_schema.as_ref().filter(|_| model.enforces_schemas)
        && let Some(schema) = schema::for_reply(original)
        && schema::is_enforceable(&schema)
    {
        body["output_config"]["format"] = json!({"type": "json_schema", "schema": schema});
        controls.response_format = None;
    }
    body
}

fn tool_choice(controls: &mut Controls, tools: &Toolset) -> Value {
    let is_serial = controls.parallel_tool_calls.take() == Some(false);
    let mut choice = match controls.tool_choice.take() {
        Some(ToolChoice::None) => return json!({"type": "none"}),
        Some(ToolChoice::Tool(name)) => json!({"type": "tool", "name": tools.sent_name(&name)}),
        Some(_) => json!({"type": "any"}),
        None if is_serial => json!({"type": "auto"}),
        None => return Value::Null,
    };
    if is_serial {
        choice["disable_parallel_tool_use"] = true.into();
    }
    choice
}

fn max_tokens(request: &ProviderRequest, model: &Abilities) -> u64 {
    let usual = match request.effort.as_deref() {
        _ if model.max_tokens.is_none() && !model.writes_at_length => CAUTIOUS_MAX_TOKENS,
        Some("xhigh" | "max") => GENEROUS_MAX_TOKENS,
        _ => USUAL_MAX_TOKENS,
    };
    request.max_tokens.unwrap_or(usual).min(model.max_tokens.unwrap_or(u64::MAX))
}

fn tool(fitted: &FittedTool, model: &Abilities) -> Value {
    let FittedTool { name, description, schema, is_strict, .. } = fitted;
    let mut tool = json!({"name": name, "description": description, "input_schema": schema});
    if *is_strict && model.enforces_schemas {
        tool["strict"] = true.into();
    }
    // The server otherwise holds back each value until it is whole, so a long one looks stalled.
    if model.streams_tool_input {
        tool["eager_input_streaming"] = true.into();
    }
    tool
}
