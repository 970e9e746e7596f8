//! Which schemas a server can hold a reply to.

use serde_json::{Value, json};

/// What both OpenAI and Anthropic can enforce in a reply.
const ENFORCEABLE: [&str; 8] = [
    "type",
    "title",
    "description",
    "enum",
    "properties",
    "required",
    "additionalProperties",
    "items",
];
const MAX_ENFORCEABLE_DEPTH: usize = 5;

/// Whether a server can hold a reply to this schema: every object is closed and needs all of its
/// properties, and no keyword is unusual. Servers refuse much else, so this errs toward no.
pub fn is_enforceable(schema: &Value) -> bool {
    schema["type"] == "object" && is_enforceable_within(schema, MAX_ENFORCEABLE_DEPTH)
}

fn is_enforceable_within(schema: &Value, depth: usize) -> bool {
    let is_plain = (schema.as_object())
        .is_some_and(|keywords| keywords.keys().all(|key| ENFORCEABLE.contains(&key.as_str())));
    let fits = |inner| depth > 0 && is_enforceable_within(inner, depth - 1);
    let is_required =
        |name: &String| schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
    is_plain
        && match schema["type"].as_str() {
            Some("object") => {
                schema["additionalProperties"] == false
                    && schema["properties"].as_object().is_some_and(|properties| {
                        properties.iter().all(|(name, inner)| is_required(name) && fits(inner))
                    })
            }
            Some("array") => fits(&schema["items"]),
            scalar => scalar.is_some(),
        }
}
