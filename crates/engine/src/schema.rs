//! Checking JSON against a schema: a tool's input, and a turn's structured output.

use jsonschema::Validator;
use serde_json::{Map, Value};
use turnhouse_home::text;

const PROBLEMS_SHOWN: usize = 5;
const MAX_PROBLEM_BYTES: usize = 300;
/// The validator follows a chain of them by recursion.
const MAX_REFERENCES: usize = 256;
/// Of a model's schema, with its references written out.
const MAX_VALUES: usize = 5000;
const MAX_DEPTH: usize = 64;
const ONLY_JSON: &str = "one JSON value and nothing else";

#[derive(Clone)]
pub struct OutputSchema {
    pub json: Map<String, Value>,
    validator: Validator,
}

#[derive(Debug, thiserror::Error)]
#[error("output_schema is not a valid JSON Schema, or not one that can be used: {0}")]
pub struct InvalidSchema(pub String);

/// Why a reply is not the output, and what the model is told.
#[derive(Debug, thiserror::Error)]
#[error("[The reply does not match the output schema: {0}. Reply again, with {ONLY_JSON}.]")]
pub(crate) struct Mismatch(pub(crate) String);

impl OutputSchema {
    pub fn new(json: Map<String, Value>) -> Result<Self, InvalidSchema> {
        Ok(Self { validator: compile(&json)?, json })
    }

    /// For a schema that a model wrote. It writes the reply too, and could make the two take ages to
    /// check, so it may use only keywords that are checked in linear time.
    pub fn written_by_a_model(json: Map<String, Value>) -> Result<Self, InvalidSchema> {
        let whole = Value::from(json.clone());
        let (mut pending, mut values) = (vec![(&whole, 0)], 0);
        while let Some((value, depth)) = pending.pop() {
            values += 1;
            if values > MAX_VALUES || depth > MAX_DEPTH {
                return Err(InvalidSchema(
                    "it is recursive, or too large with its references written out".into(),
                ));
            }
            let items = value.as_array().into_iter().flatten();
            pending.extend(items.map(|item| (item, depth + 1)));
            for (key, inner) in value.as_object().into_iter().flatten() {
                let inner = match (key.as_str(), inner.as_str()) {
                    ("$ref", Some(to)) => to
                        .strip_prefix('#')
                        .filter(|to| !to.contains('%'))
                        .and_then(|to| whole.pointer(to)),
                    ("$id" | "id", Some(_)) if depth > 0 => None,
                    (
                        "$dynamicRef"
                        | "$recursiveRef"
                        | "unevaluatedItems"
                        | "unevaluatedProperties",
                        _,
                    ) => None,
                    _ => Some(inner),
                };
                let unusable = || InvalidSchema(format!("its {key} cannot be used here"));
                pending.push((inner.ok_or_else(unusable)?, depth + 1));
            }
        }
        Self::new(json)
    }

    pub(crate) fn read(&self, reply: &str) -> Result<Value, Mismatch> {
        let output = json_in(reply).ok_or_else(|| Mismatch("it is not JSON".into()))?;
        problems(&self.validator, &output).map_or(Ok(output), |problems| Err(Mismatch(problems)))
    }
}

/// Not every provider can enforce a schema, so every model is told of it.
pub(crate) fn instruction(schema: &Map<String, Value>) -> String {
    let schema = Value::from(schema.clone());
    format!("Your final reply must be {ONLY_JSON}, which matches this JSON Schema:\n{schema}")
}

pub fn compile(schema: &Map<String, Value>) -> Result<Validator, InvalidSchema> {
    let schema = Value::from(schema.clone());
    if schema.to_string().matches(r#""$ref":"#).count() > MAX_REFERENCES {
        return Err(InvalidSchema(format!("it has more than {MAX_REFERENCES} references")));
    }
    jsonschema::validator_for(&schema).map_err(|error| InvalidSchema(describe(&error)))
}

/// Models wrap JSON in a code fence or a sentence, however they are asked.
pub(crate) fn json_in(reply: &str) -> Option<Value> {
    let starting_at =
        |start: usize| serde_json::Deserializer::from_str(&reply[start..]).into_iter().next()?.ok();
    let fenced = || {
        let (_, code) = reply.split("```").nth(1)?.split_once('\n')?;
        serde_json::from_str(code).ok()
    };
    serde_json::from_str(reply)
        .ok()
        .or_else(fenced)
        .or_else(|| starting_at(reply.find(['{', '['])?))
        .filter(|json: &Value| !turnhouse_host::nests_too_deep(json))
}

/// The first few ways in which the value fails, without its content.
pub(crate) fn problems(validator: &Validator, value: &Value) -> Option<String> {
    let problems = validator.iter_errors(value).take(PROBLEMS_SHOWN).map(|error| describe(&error));
    problems.reduce(|all, problem| format!("{all}; {problem}"))
}

fn describe(error: &jsonschema::ValidationError<'_>) -> String {
    let place = Some(error.instance_path().to_string()).filter(|place| !place.is_empty());
    let problem =
        format!("{}{}", place.map(|place| place + ": ").unwrap_or_default(), error.masked());
    text::cut(&problem, MAX_PROBLEM_BYTES).to_owned()
}
