//! A tool's result, as text, images and PDFs.

use serde_json::Value;
use turnhouse_sdk::protocol::{Block, Content, Document, extension::ToolOutput};

const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

pub(crate) fn output(result: Value) -> ToolOutput {
    let mut blocks: Vec<_> =
        result["content"].as_array().into_iter().flatten().map(block).collect();
    // A server ought to repeat its structured content as text, but need not.
    // A server ought to send the same as text, but need not.
    if blocks.iter().all(|block| block.as_text().is_none()) {
        blocks.extend(result.get("structuredContent").map(|data| Block::text(data.to_string())));
    }
    let content = match blocks.iter().map(Block::as_text).collect::<Option<Vec<_>>>() {
        Some(texts) => Content::from(texts.join("\n")),
        None => blocks.into(),
    };
    if result["isError"] == true { ToolOutput::error(content) } else { ToolOutput::new(content) }
}

/// One item of a result as a block. What a model cannot be shown is described in brackets.
fn block(item: &Value) -> Block {
    let kind = item["type"].as_str().unwrap_or("content");
    let body = if kind == "resource" { &item["resource"] } else { item };
    let field = |name: &str| body[name].as_str();
    match (field("text"), field("mimeType").zip(field("data").or(field("blob")))) {
        (Some(text), _) => Block::text(text),
        (_, Some((media_type, data))) if IMAGE_TYPES.contains(&media_type) => {
            Block::image(media_type, data)
        }
        (_, Some((Document::MEDIA_TYPE, data))) => {
            Block::pdf(field("uri").and_then(|uri| uri.rsplit('/').next()).map(Into::into), data)
        }
        _ => {
            let facts = ["uri", "name", "mimeType", "description"].into_iter().filter_map(field);
            let end = if kind == "resource_link" { "" } else { ", which cannot be shown" };
            Block::text(format!("[{kind}: {}{end}]", facts.collect::<Vec<_>>().join(", ")))
        }
    }
}
