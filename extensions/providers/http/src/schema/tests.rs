use serde_json::json;

use super::*;

fn fitted(schema: Value, style: Style) -> Value {
    for_tool(schema.as_object().unwrap(), style).0
}

fn property(schema: Value, style: Style) -> Value {
    let node = json!({"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}}});
    let defs = json!({"id": {"type": "string"}, "node": node});
    fitted(json!({"properties": {"p": schema}, "$defs": defs}), style)["properties"]["p"].take()
}

#[test]
fn alternatives_are_pooled_and_a_cycle_ends() {
    let kind = |name: &str| json!({"properties": {"kind": {"const": name}, name: {}}});
    let original = json!({
        "oneOf": [kind("a"), {"$ref": "#/$defs/b"}, kind("c"), {"$ref": "#"}],
        "$defs": {"b": kind("b")},
    });
    let schema = fitted(original, Style::Standard);
    let kinds = json!({"anyOf": [{"const": "a"}, {"const": "b"}, {"const": "c"}]});
    assert_eq!(schema["properties"], json!({"a": {}, "b": {}, "c": {}, "kind": kinds}));
    assert_eq!((&schema["type"], schema.get("oneOf")), (&json!("object"), None));
    assert!(schema["description"].as_str().unwrap().contains("oneOf"));
}

#[test]
fn what_a_server_may_refuse_becomes_words() {
    let said = |text: &str| json!({"description": text});
    let id = json!({"$ref": "#/$defs/id"});
    for (original, expected) in [
        (json!({"description": "A task", "pattern": "\\S"}), said("A task (pattern: \\S)")),
        (
            json!({"maxLength": 65536, "minLength": 1}),
            json!({"minLength": 1, "description": "(maxLength: 65536)"}),
        ),
        (json!({"type": "any", "$comment": "x"}), said("(type: any)")),
        (
            json!({"required": true, "exclusiveMinimum": true}),
            said("(exclusiveMinimum: true; required: true)"),
        ),
        (json!({"$ref": "https://example.com/a"}), said("($ref: https://example.com/a)")),
        (json!({"$ref": "#/$defs/none"}), said("($ref: #/$defs/none)")),
        (json!({"$ref": "#/$defs/node/properties/next"}), json!({"$ref": "#/$defs/node"})),
        (json!(true), json!({})),
        (id.clone(), id),
        (json!({"properties": {"pattern": {}}}), json!({"properties": {"pattern": {}}})),
        (
            json!({"type": "array", "items": [{"type": "array"}]}),
            json!({"type": "array", "items": {"anyOf": [{"type": "array", "items": {}}]}}),
        ),
    ] {
        assert_eq!(property(original.clone(), Style::Standard), expected, "{original}");
    }
}

#[test]
fn references_are_written_out_for_those_that_do_not_follow_them() {
    let node = json!({"type": "object", "properties": {"next": {"type": "object"}}});
    for style in [Style::Ollama, Style::Gemini] {
        for (original, expected) in [
            (json!({"$ref": "#/$defs/node"}), node.clone()),
            (
                json!({"allOf": [{"$ref": "#/$defs/id"}], "description": "Its id"}),
                json!({"type": "string", "description": "Its id"}),
            ),
            (
                json!({"oneOf": [{"type": "string", "const": "a"}, {"$ref": "#/$defs/id"}]}),
                json!({"anyOf": [{"type": "string", "enum": ["a"]}, {"type": "string"}]}),
            ),
        ] {
            assert_eq!(property(original, style), expected);
        }
    }
}

#[test]
fn gemini_gets_one_type_for_what_may_be_null() {
    for optional in [
        json!({"anyOf": [{"$ref": "#/$defs/id"}, {"type": "null"}]}),
        json!({"type": ["null", "string"]}),
    ] {
        assert_eq!(property(optional, Style::Gemini), json!({"type": "string"}));
    }
    assert_eq!(
        property(json!({"const": "a"}), Style::Gemini),
        json!({"enum": ["a"], "type": "string"})
    );
}

#[test]
fn references_that_multiply_stay_small() {
    let level = |at: usize| {
        let next =
            |name: usize| (format!("p{name}"), json!({"$ref": format!("#/$defs/d{}", at + 1)}));
        json!({"properties": (0..10).map(next).collect::<Value>()})
    };
    let mut schema = level(0);
    schema["$defs"] = (1..40).map(|at| (format!("d{at}"), level(at))).collect();
    assert!(fitted(schema, Style::Ollama).to_string().len() < 100_000);
}

#[test]
fn only_a_tools_properties_are_renamed() {
    let schema =
        json!({"type": "object", "properties": {"$top": {}, "a-b": {}}, "required": ["$top"]});
    let original = schema.as_object().unwrap();
    let (standard, renamed) = for_tool(original, Style::Standard);
    let [(real, sent)] = &renamed[..] else { panic!("{renamed:?}") };
    assert_eq!((real.as_str(), &standard["required"]), ("$top", &json!([sent])));
    assert_eq!(for_tool(original, Style::Gemini).1.len(), 2);
    assert_eq!(for_reply(original), Some(schema));
}

#[test]
fn only_a_closed_and_plain_schema_is_enforceable() {
    let object = |inner| json!({"type": "object", "properties": {"a": inner}, "required": ["a"], "additionalProperties": false});
    assert!(is_enforceable(&object(json!({"type": "array", "items": {"type": "string"}}))));
    assert!(!is_enforceable(&object(json!({"type": "integer", "minimum": 1}))));
    assert!(!is_enforceable(&object(json!({"type": "object", "properties": {}}))));
    assert!(!is_enforceable(&json!({"type": "string"})));
}
