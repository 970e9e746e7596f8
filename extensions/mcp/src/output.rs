//! A tool's result, as text, images and PDFs.

use std::collections::HashSet;

use serde_json::Value;
use turnhouse_sdk::protocol::{Block, Content, Document, extension::ToolOutput};

const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

pub(crate) fn output(result: Value) -> ToolOutput {
    let mut blocks: Vec<_> =
        result["content"].as_array().into_iter().flatten().map(block).collect();
    if let Some(data) = result.get("structuredContent")
        && (blocks.is_empty() || adds_to(data, &result["content"], &blocks))
    {
        blocks.push(Block::text(data.to_string()));
    }
    let content = match blocks.iter().map(Block::as_text).collect::<Option<Vec<_>>>() {
        Some(texts) => Content::from(texts.join("\n")),
        None => blocks.into(),
    };
    if result["isError"] == true { ToolOutput::error(content) } else { ToolOutput::new(content) }
}

/// Whether structured content has a value that the rest lacks. Most servers send the same twice, as JSON or
/// in a wrapper, but some send only a summary as text.
fn adds_to(data: &Value, content: &Value, blocks: &[Block]) -> bool {
    let texts = blocks.iter().filter_map(Block::as_text);
    let parsed = Vec::from_iter(texts.flat_map(serde_json::from_str::<Value>));
    let said = HashSet::<_>::from_iter(parsed.iter().chain([content]).flat_map(scalars));
    scalars(data).iter().any(|value| !said.contains(value))
}

fn scalars(value: &Value) -> Vec<&Value> {
    match value {
        Value::Array(items) => items.iter().flat_map(scalars).collect(),
        Value::Object(fields) => fields.values().flat_map(scalars).collect(),
        _ => vec![value],
    }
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn structured_content_is_added_unless_the_text_has_it_all() {
        let rows = [
            (vec!["Found 2."], json!({"ids": ["a", "b"]}), "Found 2.\n{\"ids\":[\"a\",\"b\"]}"),
            (vec![], json!({}), "{}"),
            (vec!["{ \"a\": \"\\u00e9\" }"], json!({"a": "é"}), "{ \"a\": \"\\u00e9\" }"),
            (vec!["one", "2"], json!({"result": ["one", 2]}), "one\n2"),
        ];
        for (texts, data, expected) in rows {
            let content =
                Vec::from_iter(texts.iter().map(|it| json!({"type": "text", "text": it})));
            let result = json!({"content": content, "structuredContent": data});
            assert_eq!(output(result).content.text(), expected);
        }
    }
}
