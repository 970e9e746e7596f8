//! Tools as TypeScript would declare them, for the description of `code`.

use serde_json::{Map, Value};
use turnhouse_protocol::extension::ToolSpec;

const MAX_DESCRIPTION_BYTES: usize = 8 * 1024;
const MAX_DEPTH: usize = 3;

/// Adds a line for each tool, for as many as fit.
pub(crate) fn append(description: &mut String, tools: &[&ToolSpec]) {
    for ToolSpec { name, input_schema, .. } in tools {
        let member = if is_identifier(name) { format!(".{name}") } else { format!("[{name:?}]") };
        let signature = format!("\ntools{member}({})", object(input_schema, 0));
        if description.len() + signature.len() > MAX_DESCRIPTION_BYTES {
            description.push_str("\n…and every other tool, by its name.");
            return;
        }
        description.push_str(&signature);
    }
}

fn object(schema: &Map<String, Value>, depth: usize) -> String {
    let properties = schema.get("properties").and_then(Value::as_object);
    let Some(properties) = properties.filter(|_| depth < MAX_DEPTH) else { return "object".into() };
    let required = schema.get("required").and_then(Value::as_array);
    let fields = properties.iter().map(|(key, schema)| {
        let is_required = required.is_some_and(|keys| keys.iter().any(|other| other == key));
        let key = if is_identifier(key) { key.clone() } else { format!("{key:?}") };
        format!("{key}{}: {}", if is_required { "" } else { "?" }, type_of(schema, depth + 1))
    });
    format!("{{{}}}", Vec::from_iter(fields).join(", "))
}

fn type_of(schema: &Value, depth: usize) -> String {
    if let Some(values) = schema["enum"].as_array() {
        return Vec::from_iter(values.iter().map(Value::to_string)).join(" | ");
    }
    match (schema["type"].as_str(), schema.as_object()) {
        (Some("integer" | "number"), _) => "number".into(),
        (Some(name @ ("string" | "boolean" | "null")), _) => name.into(),
        (Some("array"), _) => format!("Array<{}>", type_of(&schema["items"], depth + 1)),
        (Some("object"), Some(schema)) => object(schema, depth),
        _ => "any".into(),
    }
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
