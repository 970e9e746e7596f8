//! Checking JSON against a schema: a tool's input, and a turn's structured output.

use jsonschema::Validator;
use serde_json::{Map, Value};
use turnhouse_home::text;

const PROBLEMS_SHOWN: usize = 5;
const MAX_PROBLEM_BYTES: usize = 300;
const ONLY_JSON: &str = "one JSON value and nothing else";

#[derive(Clone)]
pub struct OutputSchema {
    pub(crate) json: Map<String, Value>,
    validator: Validator,
}

#[derive(Debug, thiserror::Error)]
#[error("output_schema is not a valid JSON Schema: {0}")]
pub struct InvalidSchema(String);

/// Why a reply is not the output, and what the model is told.
#[derive(Debug, thiserror::Error)]
#[error("[The reply does not match the output schema: {0}. Reply again, with {ONLY_JSON}.]")]
pub(crate) struct Mismatch(pub(crate) String);

impl OutputSchema {
    pub fn new(json: Map<String, Value>) -> Result<Self, InvalidSchema> {
        let validator = jsonschema::validator_for(&json.clone().into())
            .map_err(|error| InvalidSchema(describe(&error)))?;
        Ok(Self { json, validator })
    }

    /// Not every provider can enforce a schema, so every model is told of it.
    pub(crate) fn instruction(&self) -> String {
        let schema = Value::from(self.json.clone());
        format!("Your final reply must be {ONLY_JSON}, which matches this JSON Schema:\n{schema}")
    }

    pub(crate) fn read(&self, reply: &str) -> Result<Value, Mismatch> {
        let output = json_in(reply).ok_or_else(|| Mismatch("it is not JSON".into()))?;
        problems(&self.validator, &output).map_or(Ok(output), |problems| Err(Mismatch(problems)))
    }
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
