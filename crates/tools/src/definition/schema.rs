//! A built-in tool's input schema.

use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Value, json};
use turnhouse_agents::ShelfEntry;
use turnhouse_home::text;
use turnhouse_protocol::extension::ToolSpec;

const MAX_CHOICE_BYTES: usize = 300;

/// The schema of `T`, in the plain subset that every model server takes: no references, no
/// formats, and one type for each property. An optional property is left out, and is never null.
pub(super) fn of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|it| it.inline_subschemas = true);
    let derived = settings.into_generator().into_root_schema_for::<T>();
    let mut properties = derived.get("properties").cloned().unwrap_or(json!({}));
    properties.as_object_mut().into_iter().flatten().for_each(|(_, schema)| simplify(schema));
    json!({
        "type": "object",
        "properties": properties,
        "required": derived.get("required").unwrap_or(&json!([])),
        "additionalProperties": false,
    })
}

fn simplify(property: &mut Value) {
    let Some(keywords) = property.as_object_mut() else { return };
    keywords.retain(|keyword, value| match keyword.as_str() {
        "format" | "default" => false,
        "additionalProperties" => *value != true,
        _ => true,
    });
    if let Some(Value::Array(types)) = keywords.get("type")
        && let Some(only) = types.iter().find(|name| *name != "null")
    {
        keywords["type"] = only.clone();
    }
    if let Some(items) = keywords.get_mut("items") {
        simplify(items);
    }
    if let Some(Value::Object(properties)) = keywords.get_mut("properties") {
        properties.values_mut().for_each(simplify);
    }
}

/// The schema of one field, for `offer` to add what is known only at run time.
pub(crate) fn property<'a>(spec: &'a mut ToolSpec, name: &str) -> &'a mut Value {
    &mut spec.input_schema["properties"][name]
}

/// Describes a field that names one of the user's files, by listing them.
pub(crate) fn list_choices(property: &mut Value, entries: &[ShelfEntry]) {
    let mut description =
        String::from(if entries.is_empty() { "There are none" } else { "One of:" });
    for entry in entries {
        description += &match text::cut(entry.description.trim(), MAX_CHOICE_BYTES) {
            "" => format!("\n{}", entry.name),
            about => format!("\n{}: {about}", entry.name),
        };
    }
    property["description"] = description.into();
}

#[cfg(test)]
mod tests {
    use serde_json::Map;

    use super::*;

    #[test]
    fn a_derived_schema_has_only_keywords_that_every_server_takes() {
        #[derive(JsonSchema)]
        #[expect(dead_code, reason = "only its schema is used")]
        struct Input {
            /// What to find
            text: String,
            #[schemars(range(min = 1))]
            count: Option<u64>,
            #[serde(default)]
            all: bool,
            extra: Option<Map<String, Value>>,
            lines: Option<Vec<u32>>,
        }
        let properties = json!({
            "text": {"type": "string", "description": "What to find"},
            "count": {"type": "integer", "minimum": 1},
            "all": {"type": "boolean"},
            "extra": {"type": "object"},
            "lines": {"type": "array", "items": {"type": "integer", "minimum": 0}},
        });
        let schema = of::<Input>();
        assert_eq!(schema["properties"], properties);
        assert_eq!(schema["required"], json!(["text"]));
    }
}
