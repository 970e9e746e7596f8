//! JSON Schemas, as hosted APIs take them. The host validates against the originals.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

/// One of these at the root of one tool's schema fails the whole request.
const REFUSED_AT_ROOT: [&str; 7] = ["$ref", "allOf", "anyOf", "oneOf", "not", "enum", "const"];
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

/// The schema with a plain object at its root. The properties of the root's alternatives are
/// pooled, and the rules that had to go are put in the description, where the model reads them.
pub fn as_plain_object(original: &Map<String, Value>) -> Value {
    let mut schema = original.clone();
    let rules: Map<_, _> =
        REFUSED_AT_ROOT.into_iter().filter_map(|keyword| schema.remove_entry(keyword)).collect();
    if !rules.is_empty() {
        let own = original.get("description").and_then(Value::as_str).unwrap_or_default();
        let description = format!("{own} The input must also match: {}", Value::from(rules));
        schema.insert("description".into(), description.trim_start().into());
    }
    schema.remove("$schema");
    let mut schema = Value::from(schema);
    schema["type"] = "object".into();
    schema["properties"] = pooled_properties(&original.clone().into()).into();
    mend_arrays(&mut schema);
    schema
}

/// OpenAI refuses an array with no `items`, and both refuse a list of them, which is how older
/// drafts spell a tuple.
fn mend_arrays(schema: &mut Value) {
    let kind = &schema["type"];
    let is_array =
        kind == "array" || kind.as_array().is_some_and(|all| all.contains(&json!("array")));
    let Some(keywords) = schema.as_object_mut() else { return };
    if is_array {
        let items = keywords.entry("items").or_insert(json!({}));
        if items.is_array() {
            *items = json!({"anyOf": items.take()});
        }
    }
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().for_each(mend_arrays);
            }
            ("allOf" | "anyOf" | "oneOf" | "prefixItems", Value::Array(listed)) => {
                listed.iter_mut().for_each(mend_arrays);
            }
            ("items" | "additionalProperties", inner) => mend_arrays(inner),
            _ => {}
        }
    }
}

fn pooled_properties(root: &Value) -> Map<String, Value> {
    let mut pooled = Map::new();
    let (mut pending, mut followed) = (vec![root], HashSet::new());
    while let Some(schema) = pending.pop() {
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            let known = pooled.entry(name).or_insert_with(|| property.clone());
            if known != property {
                allow_too(known, property);
            }
        }
        for keyword in ["allOf", "anyOf", "oneOf"] {
            pending.extend(schema[keyword].as_array().into_iter().flatten().rev());
        }
        let pointer = schema["$ref"].as_str().and_then(|target| target.strip_prefix('#'));
        pending.extend(pointer.filter(|&it| followed.insert(it)).and_then(|it| root.pointer(it)));
    }
    pooled
}

fn allow_too(known: &mut Value, other: &Value) {
    match known.get_mut("anyOf").and_then(Value::as_array_mut) {
        Some(choices) if choices.contains(other) => {}
        Some(choices) => choices.push(other.clone()),
        None => *known = json!({"anyOf": [known.take(), other]}),
    }
}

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alternatives_are_pooled_and_a_cycle_ends() {
        let kind = |name: &str| json!({"properties": {"kind": {"const": name}, name: {}}});
        let original = json!({
            "oneOf": [kind("a"), {"$ref": "#/$defs/b"}, kind("c"), {"$ref": "#"}],
            "$defs": {"b": kind("b")},
        });
        let schema = as_plain_object(original.as_object().unwrap());
        let kinds = json!({"anyOf": [{"const": "a"}, {"const": "b"}, {"const": "c"}]});
        assert_eq!(schema["properties"], json!({"a": {}, "b": {}, "c": {}, "kind": kinds}));
        assert_eq!((&schema["type"], schema.get("oneOf")), (&json!("object"), None));
        assert!(schema["description"].as_str().unwrap().contains("oneOf"));
    }

    #[test]
    fn every_array_gets_one_schema_for_its_items() {
        let original =
            json!({"properties": {"pair": {"type": "array", "items": [{"type": "array"}]}}});
        let items = json!({"anyOf": [{"type": "array", "items": {}}]});
        let schema = as_plain_object(original.as_object().unwrap());
        assert_eq!(schema["properties"]["pair"]["items"], items);
    }

    #[test]
    fn only_a_closed_and_plain_schema_is_enforceable() {
        let object = |inner| json!({"type": "object", "properties": {"a": inner}, "required": ["a"], "additionalProperties": false});
        assert!(is_enforceable(&object(json!({"type": "array", "items": {"type": "string"}}))));
        assert!(!is_enforceable(&object(json!({"type": "integer", "minimum": 1}))));
        assert!(!is_enforceable(&object(json!({"type": "object", "properties": {}}))));
        assert!(!is_enforceable(&json!({"type": "string"})));
    }
}
