//! Made-up input for a tool or a hook.

use serde_json::{Map, Value, json};
use turnhouse_engine::schema;
pub(super) use turnhouse_host::parts::sample::{SESSION, TEXT, event};

const MAX_DEPTH: usize = 8;

/// The smallest input that the schema asks for. `None` if what is made up does not satisfy it.
pub(super) fn input(schema: &Map<String, Value>) -> Option<Map<String, Value>> {
    let validator = schema::compile(schema).ok()?;
    let root = Value::from(schema.clone());
    let mut budget = 1000;
    match value(&root, &root, 0, &mut budget) {
        made if !validator.is_valid(&made) => None,
        Value::Object(input) => Some(input),
        _ => None,
    }
}

/// `budget` counts values, since references can multiply them.
fn value(schema: &Value, root: &Value, depth: usize, budget: &mut usize) -> Value {
    if depth > MAX_DEPTH || *budget == 0 {
        return Value::Null;
    }
    *budget -= 1;
    let given = ["/examples/0", "/const", "/enum/0", "/default"];
    if let Some(given) = given.iter().find_map(|at| schema.pointer(at)) {
        return given.clone();
    }
    let mut inner = |schema: &Value| value(schema, root, depth + 1, budget);
    let referred = schema["$ref"].as_str().and_then(|to| root.pointer(to.strip_prefix('#')?));
    if let Some(other) = referred.or(schema.pointer("/anyOf/0")).or(schema.pointer("/oneOf/0")) {
        return inner(other);
    }
    let unstated = if depth == 0 || schema["properties"].is_object() { "object" } else { "string" };
    match schema["type"].as_str().or(schema["type"][0].as_str()).unwrap_or(unstated) {
        "object" => {
            let keys =
                schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
            keys.map(|key| (key, inner(&schema["properties"][key]))).collect()
        }
        "array" => json!([inner(&schema["items"])]),
        "integer" | "number" => schema.get("minimum").cloned().unwrap_or(json!(1)),
        "boolean" => false.into(),
        "string" => TEXT.into(),
        _ => Value::Null,
    }
}
