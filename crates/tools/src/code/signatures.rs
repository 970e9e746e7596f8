//! The tool as the model is told of it, with the other tools as TypeScript would declare them.

use serde_json::{Map, Value, json};
use turnhouse_protocol::extension::ToolSpec;

const ABOUT: &str = "Run the body of an async JavaScript function, and get what it returns or \
    logs. Use it to chain calls, or to filter large output. It can reach only these tools, each \
    of which gives its text or throws; Promise.all runs them in parallel";
const MAX_DESCRIPTION_BYTES: usize = 8 * 1024;
const MAX_DEPTH: usize = 3;

pub fn spec<'a>(callable: impl IntoIterator<Item = &'a ToolSpec>) -> ToolSpec {
    let mut description = format!("{ABOUT}:");
    for ToolSpec { name, input_schema, .. } in callable {
        let member = if is_identifier(name) { format!(".{name}") } else { format!("[{name:?}]") };
        let signature = format!("\ntools{member}({})", object(input_schema, 0));
        if description.len() + signature.len() > MAX_DESCRIPTION_BYTES {
            description += "\n…and every other tool, by its name.";
            break;
        }
        description += &signature;
    }
    let source = json!({"type": "string", "description": "Such as: return await tools.list({})"});
    let schema = json!({"type": "object", "properties": {"source": source}, "required": ["source"], "additionalProperties": false});
    let mut spec = ToolSpec::new("code", description, schema);
    // It does nothing but through calls that are each approved.
    spec.read_only = true;
    spec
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
