//! A request's tools, fitted to its server, and the way back to what they are really called.

use serde_json::{Map, Value, json};
use turnhouse_sdk::protocol::{ToolUse, extension::ToolSpec};

use crate::{
    names,
    schema::{self, Style},
};

#[derive(Default)]
pub struct Toolset(Vec<FittedTool>);

pub struct FittedTool {
    pub name: String,
    pub description: String,
    pub schema: Value,
    real_name: String,
    /// The real and the sent name of each property whose two differ.
    renamed: Vec<(String, String)>,
}

impl Toolset {
    pub fn new(specs: &[ToolSpec], style: Style) -> Self {
        Self(specs.iter().map(|spec| FittedTool::new(spec, style)).collect())
    }

    pub fn tools(&self) -> &[FittedTool] {
        &self.0
    }

    /// The name and the input with which an earlier call is sent back.
    pub fn replayed(&self, call: &ToolUse) -> (String, Map<String, Value>) {
        let mut input = call.input.clone();
        if let Some(tool) = self.0.iter().find(|tool| tool.real_name == call.name) {
            rename(&mut input, tool.renamed.iter().map(|(real, sent)| (real, sent)));
        }
        (names::tool(&call.name), input)
    }

    pub(crate) fn sent_as(&self, name: &str) -> Option<&FittedTool> {
        self.0.iter().find(|tool| tool.name == name)
    }
}

impl FittedTool {
    fn new(spec: &ToolSpec, style: Style) -> Self {
        let (mut schema, renamed) = schema::for_tool(&spec.input_schema, style);
        let mut description = spec.description.clone();
        // Ollama drops what a schema says of itself as a whole.
        if style == Style::Ollama
            && let Some(Value::String(more)) =
                schema.as_object_mut().and_then(|it| it.remove("description"))
        {
            description = format!("{description}\n{more}");
        }
        Self {
            name: names::tool(&spec.name),
            description,
            schema,
            real_name: spec.name.clone(),
            renamed,
        }
    }

    /// As Chat Completions and Ollama declare a tool.
    pub fn as_function(&self) -> Value {
        let Self { name, description, schema, .. } = self;
        let function = json!({"name": name, "description": description, "parameters": schema});
        json!({"type": "function", "function": function})
    }

    pub(crate) fn real_name(&self) -> &str {
        &self.real_name
    }

    pub(crate) fn restore(&self, input: &mut Map<String, Value>) {
        rename(input, self.renamed.iter().map(|(real, sent)| (sent, real)));
    }
}

/// At every depth. A sent name has a hash in it, so no other key is mistaken for one.
fn rename<'a>(
    object: &mut Map<String, Value>,
    pairs: impl ExactSizeIterator<Item = (&'a String, &'a String)> + Clone,
) {
    if pairs.len() == 0 {
        return;
    }
    for (from, to) in pairs.clone() {
        if let Some(value) = object.remove(from) {
            object.insert(to.clone(), value);
        }
    }
    let mut pending: Vec<_> = object.values_mut().collect();
    while let Some(value) = pending.pop() {
        match value {
            Value::Object(inner) => rename(inner, pairs.clone()),
            Value::Array(items) => pending.extend(items),
            _ => {}
        }
    }
}
