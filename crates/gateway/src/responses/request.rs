//! Reads a request of OpenAI's Responses API.

use serde_json::{Map, Value, json};
use turnhouse_protocol::{Block, Content, Role};

use super::tools::{TEXT_INPUT, Tools, flat_name};
use crate::{
    error::ApiError,
    request::{Draft, Object, TextOrList, draft},
};

const NOTHING_IS_STORED: &str =
    "the gateway stores no responses; send the whole conversation in `input`";

pub(super) fn read(body: &Object<'_>, draft: &mut Draft) -> Result<Tools, ApiError> {
    let mut tools = Tools::default();
    tools.read(body, None, draft)?;
    draft.system.extend(body.get("instructions")?);
    match body.text_or_list("input")? {
        TextOrList::Text(text) => draft.add(Role::User, text),
        TextOrList::List(items) => {
            items.iter().try_for_each(|item| read_item(item, &mut tools, draft))?;
        }
    }
    draft.read_openai_controls(body, |choice| match choice.require("type")? {
        "function" | "custom" => Ok(Some(name_of(choice)?)),
        _ => Ok(None),
    })?;
    draft.sampling.max_tokens = body.get("max_output_tokens")?;
    if let Some(reasoning) = body.object("reasoning")? {
        draft.effort = reasoning.get("effort")?;
        // Whatever thinking the model shows is given as the summary.
        reasoning.skip(&["summary"]);
    }
    if let Some(text) = body.object("text")?
        && let Some(format) = text.object("format")?
    {
        draft.read_format(&format, None)?;
    }
    body.skip_if("include", |include| *include == json!(["reasoning.encrypted_content"]));
    if body.peek("include").is_some_and(|include| include.to_string().contains("logprobs")) {
        body.only_for_its_own_api(&["include"]);
    }
    body.skip_if("truncation", |truncation| truncation == "disabled");
    for name in ["previous_response_id", "conversation", "prompt"] {
        if body.peek(name).is_some() {
            body.untranslatable(Some(name), NOTHING_IS_STORED);
        }
    }
    body.only_for_its_own_api(&["top_logprobs"]);
    Ok(tools)
}

fn read_item(item: &Object<'_>, tools: &mut Tools, draft: &mut Draft) -> Result<(), ApiError> {
    item.skip(&["id", "status"]);
    let is_reference = item.peek("role").is_none() && item.peek("id").is_some();
    let kind = item.get("type")?.unwrap_or(if is_reference { "item_reference" } else { "message" });
    match kind {
        "message" => {
            let role = item.require("role")?;
            let content = content(item, "content", draft)?;
            match role {
                "system" | "developer" => draft.add_system(&content),
                "user" => draft.add(Role::User, content),
                "assistant" => {
                    let blocks = content.into_blocks().into_iter().map(|it| with_id(it, item));
                    draft.add(Role::Assistant, Vec::from_iter(blocks));
                }
                _ => return Err(item.invalid("role", "it is system, developer, user or assistant")),
            }
        }
        "function_call" => {
            let call = draft::tool_use(
                item.require("call_id")?,
                &name_of(item)?,
                item.require("arguments")?,
            );
            item.skip(&["parsed_arguments"]);
            draft.add(Role::Assistant, vec![with_id(call, item)]);
        }
        "custom_tool_call" => {
            let input = Map::from_iter([(TEXT_INPUT.into(), item.require("input")?)]);
            let call = Block::tool_use(item.require::<&str>("call_id")?, name_of(item)?, input);
            draft.add(Role::Assistant, vec![call]);
        }
        "function_call_output" | "custom_tool_call_output" => {
            item.skip(&["name", "namespace"]);
            let (id, output): (&str, _) =
                (item.require("call_id")?, content(item, "output", draft)?);
            draft.add(Role::User, vec![Block::tool_result(id, output, false)]);
        }
        "reasoning" => draft.add(Role::Assistant, vec![thinking(item)?]),
        "additional_tools" => {
            item.skip(&["role"]);
            tools.read(item, None, draft)?;
        }
        "item_reference" => item.untranslatable(None, NOTHING_IS_STORED),
        // What a server's own tool did, which only that server can read again.
        "web_search_call" | "file_search_call" | "code_interpreter_call" => item.lose(kind),
        other => drop(draft::unknown_part(item, other)),
    }
    Ok(())
}

fn name_of(call: &Object<'_>) -> Result<String, ApiError> {
    Ok(flat_name(call.get("namespace")?, call.require("name")?))
}

/// A server that made this reasoning gets it back whole, as the `openai` plugin keeps it.
fn thinking(item: &Object<'_>) -> Result<Block, ApiError> {
    let summary: Vec<Value> = item.get("summary")?.unwrap_or_default();
    let full: Vec<Value> = item.get("content")?.unwrap_or_default();
    let texts = Vec::from_iter(summary.iter().chain(&full).filter_map(|it| it["text"].as_str()));
    let mut block = Block::thinking(texts.join("\n\n"), "");
    if let Some(encrypted) = item.get::<&str>("encrypted_content")? {
        let mut whole =
            json!({"type": "reasoning", "summary": summary, "encrypted_content": encrypted});
        if let Some(id) = item.peek("id") {
            whole["id"] = id.clone();
        }
        block.provider_data = Some(json!({"reasoning_item": whole}));
    }
    Ok(block)
}

/// A server holds its reasoning and what followed that together by their ids.
fn with_id(mut block: Block, item: &Object<'_>) -> Block {
    let id = item.peek("id").filter(|id| !id.as_str().is_some_and(super::is_our_id));
    let data = [("id", id), ("phase", item.peek("phase"))];
    let data =
        Map::from_iter(data.into_iter().filter_map(|(name, it)| Some((name.into(), it?.clone()))));
    item.skip(&["phase"]);
    if !data.is_empty() {
        block.provider_data = Some(data.into());
    }
    block
}

fn content(item: &Object<'_>, name: &'static str, draft: &mut Draft) -> Result<Content, ApiError> {
    let parts = match item.text_or_list(name)? {
        TextOrList::Text(text) => return Ok(text.into()),
        TextOrList::List(parts) => parts,
    };
    let mut blocks = Vec::new();
    for part in parts {
        part.skip_if("detail", |detail| detail == "auto");
        part.skip(&["parsed"]);
        let block = match part.require("type")? {
            "input_text" | "output_text" | "text" => {
                Some(Block::text(part.require::<&str>("text")?))
            }
            "refusal" => Some(Block::text(part.require::<&str>("refusal")?)),
            "input_image" => draft::image(part.get("image_url")?, &part),
            "input_file" => draft::file(&part)?,
            other => draft::unknown_part(&part, other),
        };
        blocks.extend(block.map(|block| draft.marked(block, &part)).transpose()?);
    }
    Ok(blocks.into())
}
