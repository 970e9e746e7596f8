//! Every server wants a plain object at the root of a schema.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

const REFUSED_AT_ROOT: [&str; 7] = ["$ref", "allOf", "anyOf", "oneOf", "not", "enum", "const"];

/// The properties of the root's alternatives are pooled, and the rules that had to go are put in
/// the description, where the model reads them.
pub(super) fn as_plain_object(original: &Value) -> Value {
    let mut schema = original.as_object().cloned().unwrap_or_default();
    let rules: Map<_, _> =
        REFUSED_AT_ROOT.into_iter().filter_map(|keyword| schema.remove_entry(keyword)).collect();
    if !rules.is_empty() {
        let own = original["description"].as_str().unwrap_or_default();
        let description = format!("{own} The input must also match: {}", Value::from(rules));
        schema.insert("description".into(), description.trim_start().into());
    }
    schema.insert("type".into(), "object".into());
    schema.insert("properties".into(), pooled_properties(original).into());
    schema.into()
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
