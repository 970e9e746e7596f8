//! Reads a request of Anthropic's Messages API.

use serde_json::json;
use turnhouse_protocol::{Block, BlockKind, Content, Document, Role, ToolChoice};

use crate::{
    error::ApiError,
    request::{Draft, Object, TextOrList, draft},
};

pub(super) fn read(body: &Object<'_>, draft: &mut Draft) -> Result<(), ApiError> {
    if body.peek("system").is_some() {
        let system = content(body, "system", draft)?;
        draft.add_system(&system);
    }
    for message in body.list("messages")? {
        let role = message.require("role")?;
        let content = content(&message, "content", draft)?;
        match role {
            "user" => draft.add(Role::User, content),
            "assistant" => draft.add(Role::Assistant, content),
            "system" => draft.add_system(&content),
            _ => return Err(message.invalid("role", "it is user or assistant")),
        }
    }
    for tool in body.list("tools")? {
        match tool.get("type")? {
            None | Some("custom") => {
                tool.skip(&["eager_input_streaming"]);
                draft.add_function(tool.require("name")?, &tool, "input_schema")?;
            }
            // Only Anthropic's servers and models know what these are.
            Some(other) => tool.lose(other),
        }
    }
    if let Some(choice) = body.object("tool_choice")? {
        match choice.require("type")? {
            "auto" => {}
            "none" => draft.choose_tool(ToolChoice::None, body),
            "any" => draft.choose_tool(ToolChoice::Required, body),
            "tool" => draft.choose_tool(ToolChoice::Tool(choice.require("name")?), body),
            _ => return Err(choice.invalid("type", "it is auto, any, tool or none")),
        }
        let is_serial = choice.get("disable_parallel_tool_use")? == Some(true);
        draft.controls.parallel_tool_calls = is_serial.then_some(false);
    }
    draft.effort = body.object("thinking")?.map(|it| effort(&it)).transpose()?.flatten();
    if let Some(config) = body.object("output_config")? {
        draft.effort = config.get("effort")?.or(draft.effort.take());
        if let Some(format) = config.object("format")? {
            draft.read_format(&format, None)?;
        }
    }
    draft.sampling.max_tokens = body.get("max_tokens")?;
    draft.sampling.temperature = body.get("temperature")?;
    draft.controls.top_p = body.get("top_p")?;
    draft.controls.top_k = body.get("top_k")?;
    draft.controls.stop = body.get("stop_sequences")?.unwrap_or_default();
    body.only_for_its_own_api(&["mcp_servers", "container"]);
    Ok(())
}

/// Other APIs take a word where this one takes a budget.
fn effort(thinking: &Object<'_>) -> Result<Option<String>, ApiError> {
    thinking.skip(&["display"]);
    let effort = match (thinking.require("type")?, thinking.get::<u64>("budget_tokens")?) {
        ("disabled", _) => "none",
        (_, Some(..4096)) => "low",
        (_, Some(..16_384)) => "medium",
        (_, Some(_)) => "high",
        (_, None) => return Ok(None),
    };
    Ok(Some(effort.into()))
}

fn content(owner: &Object<'_>, name: &'static str, draft: &mut Draft) -> Result<Content, ApiError> {
    let parts = match owner.text_or_list(name)? {
        TextOrList::Text(text) => return Ok(text.into()),
        TextOrList::List(parts) => parts,
    };
    let mut blocks = Vec::new();
    for part in parts {
        if let Some(block) = block(&part, draft)? {
            blocks.push(draft.marked(block, &part)?);
        }
    }
    Ok(blocks.into())
}

fn block(part: &Object<'_>, draft: &mut Draft) -> Result<Option<Block>, ApiError> {
    Ok(Some(match part.require("type")? {
        "text" => Block::text(part.require::<&str>("text")?),
        "thinking" => {
            let signature = part.get::<&str>("signature")?.filter(|it| *it != super::UNSIGNED);
            Block::thinking(part.require::<&str>("thinking")?, signature.unwrap_or_default())
        }
        kind @ "redacted_thinking" => {
            let fields = [("type", json!(kind)), ("data", part.require("data")?)];
            BlockKind::Other(fields.into_iter().map(|(name, it)| (name.into(), it)).collect())
                .into()
        }
        "tool_use" => {
            part.skip_if("caller", |caller| caller["type"] == "direct");
            let (id, name): (&str, &str) = (part.require("id")?, part.require("name")?);
            Block::tool_use(id, name, part.get("input")?.unwrap_or_default())
        }
        "tool_result" => {
            let (id, is_error): (&str, _) = (part.require("tool_use_id")?, part.get("is_error")?);
            Block::tool_result(id, content(part, "content", draft)?, is_error == Some(true))
        }
        kind @ ("image" | "document") => return attachment(kind, part),
        // What a server's own tool did, which only that server can read again.
        kind if kind.ends_with("_tool_use") || kind.ends_with("_tool_result") => {
            part.lose(kind);
            return Ok(None);
        }
        other => return Ok(draft::unknown_part(part, other)),
    }))
}

fn attachment(kind: &str, part: &Object<'_>) -> Result<Option<Block>, ApiError> {
    let source = part.require_object("source")?;
    let (media_type, data) = (source.get::<&str>("media_type")?, source.get::<&str>("data")?);
    Ok(match (kind, source.require("type")?, media_type.zip(data)) {
        ("image", "base64", Some((media_type, data))) => Some(Block::image(media_type, data)),
        ("document", "base64", Some((Document::MEDIA_TYPE, data))) => {
            Some(Block::pdf(part.get("title")?, data))
        }
        ("document", "text", Some((_, text))) => Some(Block::text(text)),
        _ => {
            part.untranslatable(None, &format!("the gateway fetches no {kind}; send it as base64"));
            None
        }
    })
}
