//! Reads a Chat Completions request.

use serde_json::Value;
use turnhouse_protocol::{Block, Content, Role};

use crate::{
    error::ApiError,
    request::{Draft, Object, TextOrList, draft},
};

pub(super) fn read(body: &Object<'_>, draft: &mut Draft) -> Result<(), ApiError> {
    for message in body.list("messages")? {
        read_message(&message, draft)?;
    }
    for tool in body.list("tools")? {
        match tool.require("type")? {
            "function" => {
                let function = tool.require_object("function")?;
                draft.add_function(function.require("name")?, &function, "parameters")?;
                draft.read_tool_mark(&tool)?;
            }
            other => drop(draft::unknown_part(&tool, other)),
        }
    }
    draft.read_openai_controls(body, |choice| {
        choice.skip(&["type"]);
        choice.object("function")?.map(|function| function.require("name")).transpose()
    })?;
    if let Some(format) = body.object("response_format")? {
        draft.read_format(&format, Some("json_schema"))?;
    }
    draft.sampling.max_tokens = body.get("max_completion_tokens")?.max(body.get("max_tokens")?);
    draft.effort = body.get("reasoning_effort")?;
    let controls = &mut draft.controls;
    controls.top_k = body.get::<i64>("top_k")?.and_then(|it| it.try_into().ok());
    controls.seed = body.get("seed")?;
    controls.frequency_penalty = body.get("frequency_penalty")?.filter(|it| *it != 0.0);
    controls.presence_penalty = body.get("presence_penalty")?.filter(|it| *it != 0.0);
    controls.stop = match body.peek("stop") {
        Some(Value::String(_)) => vec![body.require("stop")?],
        _ => body.get("stop")?.unwrap_or_default(),
    };
    controls.stop.retain(|sequence| !sequence.is_empty());
    body.skip_if("logprobs", |wanted| *wanted == false);
    body.only_for_its_own_api(&["logprobs", "top_logprobs", "functions", "audio"]);
    Ok(())
}

fn read_message(message: &Object<'_>, draft: &mut Draft) -> Result<(), ApiError> {
    let role = message.require("role")?;
    let content = content(message, draft)?;
    match role {
        "system" | "developer" => draft.add_system(&content),
        "user" => draft.add(Role::User, content),
        "tool" => {
            let id: &str = message.require("tool_call_id")?;
            // The call that it answers has the name.
            message.skip(&["name"]);
            let result = draft.marked(Block::tool_result(id, content, false), message)?;
            draft.add(Role::User, vec![result]);
        }
        "assistant" => {
            let thinking: Option<&str> = message.get("reasoning_content")?;
            let mut blocks = Vec::from_iter(thinking.map(|text| Block::thinking(text, "")));
            blocks.extend(content.into_blocks().into_iter().filter(|it| it.as_text() != Some("")));
            for call in message.list("tool_calls")? {
                let Some(function) = call.object("function")? else {
                    draft::unknown_part(&call, call.require("type")?);
                    continue;
                };
                let (name, arguments) = (function.require("name")?, function.require("arguments")?);
                blocks.push(draft::tool_use(call.require("id")?, name, arguments));
                // Clients echo these from their own reading of the reply.
                call.skip(&["type", "index"]);
                function.skip(&["parsed_arguments"]);
            }
            message.skip(&["parsed"]);
            draft.add(Role::Assistant, blocks);
        }
        "function" => message.untranslatable(Some("role"), "use `tools`, and the role `tool`"),
        _ => {
            return Err(message.invalid("role", "it is system, developer, user, assistant or tool"));
        }
    }
    Ok(())
}

fn content(message: &Object<'_>, draft: &mut Draft) -> Result<Content, ApiError> {
    let parts = match message.text_or_list("content")? {
        TextOrList::Text(text) => return Ok(text.into()),
        TextOrList::List(parts) => parts,
    };
    let mut blocks = Vec::new();
    for part in parts {
        let block = match part.require("type")? {
            "text" => Some(Block::text(part.require::<&str>("text")?)),
            "refusal" => Some(Block::text(part.require::<&str>("refusal")?)),
            "image_url" => {
                let image = part.require_object("image_url")?;
                image.skip_if("detail", |detail| detail == "auto");
                draft::image(Some(image.require("url")?), &part)
            }
            "file" => draft::file(&part.require_object("file")?)?,
            other => draft::unknown_part(&part, other),
        };
        blocks.extend(block.map(|block| draft.marked(block, &part)).transpose()?);
    }
    Ok(blocks.into())
}
