//! The Responses API's kinds of tool, as the plain functions that every provider has.

use std::collections::HashMap;

use serde_json::{Value, json};
use turnhouse_protocol::{ToolUse, extension::ToolSpec};

use crate::{
    error::ApiError,
    request::{Draft, Object, draft::arguments},
};

/// The namespace of the tools that are in no other.
const DEFAULT_NAMESPACE: &str = "functions";
/// A custom tool takes text. As a function, it takes that in a property of this name.
pub(super) const TEXT_INPUT: &str = "input";

/// How each function was declared, so that its calls go back in that form.
#[derive(Default)]
pub(super) struct Tools(HashMap<String, Declared>);

struct Declared {
    namespace: Option<String>,
    name: String,
    is_custom: bool,
}

impl Tools {
    /// Adds the `tools` of the body, of a namespace, or of an item of the input.
    pub(super) fn read(
        &mut self,
        owner: &Object<'_>,
        namespace: Option<&str>,
        draft: &mut Draft,
    ) -> Result<(), ApiError> {
        for tool in owner.list("tools")? {
            match tool.require("type")? {
                "namespace" => self.read(&tool, Some(tool.require("name")?), draft)?,
                kind @ ("function" | "custom") => {
                    let (name, is_custom): (String, _) = (tool.require("name")?, kind == "custom");
                    let flat = flat_name(namespace, &name);
                    // A later declaration takes the place of an earlier one.
                    draft.tools.retain(|earlier| earlier.name != flat);
                    if is_custom {
                        draft.tools.push(custom(&flat, &tool)?);
                    } else {
                        draft.add_function(flat.clone(), &tool, "parameters")?;
                    }
                    self.0.insert(
                        flat,
                        Declared { namespace: namespace.map(Into::into), name, is_custom },
                    );
                }
                // Only OpenAI's servers and models know what these are.
                other => tool.lose(other),
            }
        }
        Ok(())
    }

    /// The item for a call, and the name of its field that has the input.
    pub(super) fn item(&self, call: &ToolUse) -> (Value, &'static str) {
        let declared = self.0.get(&call.name);
        let name = declared.map_or(&call.name, |it| &it.name);
        let mut item = json!({"call_id": call.id, "name": name});
        if let Some(namespace) = declared.and_then(|it| it.namespace.as_deref()) {
            item["namespace"] = namespace.into();
        }
        let (kind, field, input) = if declared.is_some_and(|it| it.is_custom) {
            let text = call.input.get(TEXT_INPUT).and_then(Value::as_str);
            ("custom_tool_call", "input", text.map_or_else(|| arguments(call), Into::into))
        } else {
            ("function_call", "arguments", arguments(call))
        };
        item["type"] = kind.into();
        item[field] = input.into();
        (item, field)
    }
}

pub(super) fn flat_name(namespace: Option<&str>, name: &str) -> String {
    match namespace {
        None | Some(DEFAULT_NAMESPACE) => name.to_owned(),
        Some(namespace) => format!("{}__{name}", namespace.trim_end_matches('_')),
    }
}

/// The model is shown the grammar, and is not held to it.
fn custom(name: &str, tool: &Object<'_>) -> Result<ToolSpec, ApiError> {
    let mut text = json!({"type": "string"});
    if let Some(grammar) = tool.peek("format").and_then(|it| it["definition"].as_str()) {
        text["description"] = format!("Text that follows this grammar:\n{grammar}").into();
    }
    tool.skip_if("format", |format| format["type"] == "text");
    let schema =
        json!({"type": "object", "properties": {TEXT_INPUT: text}, "required": [TEXT_INPUT]});
    Ok(ToolSpec::new(name, tool.get::<&str>("description")?.unwrap_or_default(), schema))
}
