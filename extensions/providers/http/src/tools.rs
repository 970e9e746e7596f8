//! A request's tools, fitted to its server, and the way back to what they are really called.

use serde_json::{Map, Value, json};
use turnhouse_sdk::protocol::{
    ToolUse,
    extension::{ProviderRequest, ToolSpec},
};

use crate::{
    names,
    schema::{self, Style},
};

/// The tools of one request, in the order in which they are sent.
#[derive(Default)]
pub struct Toolset(Vec<FittedTool>);

/// A tool with a name and a schema that its server takes.
pub struct FittedTool {
    pub name: String,
    pub description: String,
    pub schema: Value,
    /// The server is to hold the model to the schema.
    pub is_strict: bool,
    real_name: String,
    /// The real and the sent name of each property whose two differ.
    renamed: Vec<(String, String)>,
}

impl Toolset {
    pub fn new(specs: &[ToolSpec], style: Style) -> Self {
        Self(specs.iter().map(|spec| FittedTool::new(spec, style)).collect())
    }

    /// A tool that is `strict` keeps the schema that its caller wrote for that.
    pub fn of_request(request: &ProviderRequest, style: Style) -> Self {
        let mut tools = Self::new(&request.tools, style);
        let strict = request.controls.as_ref().filter(|_| style == Style::Standard);
        for (tool, spec) in tools.0.iter_mut().zip(&request.tools) {
            if strict.is_some_and(|controls| controls.strict.contains(&spec.name)) {
                tool.schema = spec.input_schema.clone().into();
                tool.renamed.clear();
                tool.is_strict = true;
            }
        }
        tools
    }

    /// The name under which a tool is sent.
    pub fn sent_name(&self, real_name: &str) -> String {
        names::tool(real_name)
    }

    pub fn has_strict(&self) -> bool {
        self.0.iter().any(|tool| tool.is_strict)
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
            is_strict: false,
            real_name: spec.name.clone(),
            renamed,
        }
    }

    /// As Chat Completions and Ollama declare a tool.
    pub fn as_function(&self) -> Value {
        let Self { name, description, schema, .. } = self;
        let mut function = json!({"name": name, "description": description, "parameters": schema});
        if self.is_strict {
            function["strict"] = true.into();
        }
        json!({"type": "function", "function": function})
    }

    pub(crate) fn real_name(&self) -> &str {
        &self.real_name
    }

    /// Gives the properties in a model's input their real names back.
    pub(crate) fn restore(&self, input: &mut Map<String, Value>) {
        rename(input, self.renamed.iter().map(|(real, sent)| (sent, real)));
    }
}

/// Renames keys at every depth. A sent name has a hash in it, so no other key is mistaken for one.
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
