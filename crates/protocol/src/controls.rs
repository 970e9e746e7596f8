//! What a caller that runs its own tool loop can ask of a model, beyond what a turn does.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{extension::ToolSpec, is_default};

/// Each of these is honoured, or else is named among the call's losses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Controls {
    #[serde(skip_serializing_if = "is_default")]
    pub top_p: Option<f64>,
    #[serde(skip_serializing_if = "is_default")]
    pub top_k: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub seed: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    pub frequency_penalty: Option<f64>,
    #[serde(skip_serializing_if = "is_default")]
    pub presence_penalty: Option<f64>,
    /// The reply ends before the first of these. Turnhouse sees to that if the provider does not.
    #[serde(skip_serializing_if = "is_default")]
    pub stop: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub tool_choice: Option<ToolChoice>,
    #[serde(skip_serializing_if = "is_default")]
    pub parallel_tool_calls: Option<bool>,
    /// The names of the tools whose input the server is to hold to their schema.
    #[serde(skip_serializing_if = "is_default")]
    pub strict: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub response_format: Option<ResponseFormat>,
    #[serde(skip_serializing_if = "is_default")]
    pub prompt_cache_key: Option<String>,
    /// Present if the caller places its own cache marks. That of a block is the `cache_control` of
    /// its `provider_data`.
    #[serde(skip_serializing_if = "is_default")]
    pub cache_control: Option<CacheMarks>,
    /// The fields that only the `original` has. They are lost unless that is sent.
    #[serde(skip_serializing_if = "is_default")]
    pub untranslated: Vec<String>,
    /// Set if the call must fail unless the `original` is sent. It is the error's message.
    #[serde(skip_serializing_if = "is_default")]
    pub untranslatable: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ToolChoice {
    None,
    Required,
    Tool(String),
}

/// Asks for JSON: any object, or what the request's `output_schema` describes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ResponseFormat {
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub strict: bool,
}

/// Anthropic's `cache_control`, for the end of the tools and of the system prompt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct CacheMarks {
    #[serde(skip_serializing_if = "is_default")]
    pub tools: Option<Value>,
    #[serde(skip_serializing_if = "is_default")]
    pub system: Option<Value>,
    /// How much of the system prompt comes before its mark. By default, all.
    #[serde(skip_serializing_if = "is_default")]
    pub system_bytes: Option<usize>,
}

impl Controls {
    /// The names of those that are set. A provider takes out each that it honours, and the rest
    /// are its losses.
    pub fn into_losses(mut self) -> Vec<String> {
        let mut losses = std::mem::take(&mut self.untranslated);
        self.stop.clear();
        self.untranslatable = None;
        if let Ok(Value::Object(set)) = serde_json::to_value(self) {
            losses.extend(set.into_iter().map(|(name, _)| name));
        }
        losses
    }

    /// Comes as near to `tool_choice` as a server that has no such field allows. It stays set, as
    /// a loss, if the model can only be asked.
    #[doc(hidden)]
    pub fn imitate_tool_choice(&mut self, tools: &mut Vec<ToolSpec>, system: &mut Option<String>) {
        match &self.tool_choice {
            None => return,
            Some(ToolChoice::None) => {
                self.tool_choice = None;
                return tools.clear();
            }
            Some(ToolChoice::Required) => {}
            Some(ToolChoice::Tool(name)) => tools.retain(|tool| tool.name == *name),
        }
        let before = system.take().map(|text| text + "\n\n").unwrap_or_default();
        *system = Some(before + "You must answer by calling a tool.");
    }
}

/// An API of a hosted service, which a caller and a provider may both speak.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WireApi {
    /// OpenAI's Chat Completions.
    Chat,
    /// OpenAI's Responses.
    Responses,
    /// Anthropic's Messages.
    Messages,
    /// OpenAI's embeddings. The inputs are the call's messages, unless `fields` has an `input`.
    Embeddings,
}

/// A request as its caller wrote it. A provider that speaks its API sends this in place of the
/// translation, and relays the server's own events.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Original {
    pub api: WireApi,
    /// The body, less its history.
    pub fields: Map<String, Value>,
    /// The list that was its `messages` or its `input`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Value>,
    /// The header `anthropic-beta`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub betas: Option<String>,
}

impl Original {
    pub fn new(api: WireApi, mut fields: Map<String, Value>) -> Self {
        let list = fields.get_mut(api.history_field()).and_then(Value::as_array_mut);
        let history = list.filter(|_| api != WireApi::Embeddings).map(std::mem::take);
        Self { api, fields, history: history.unwrap_or_default(), betas: None }
    }

    /// The whole body, for this model.
    pub fn body(&self, model: &str) -> Value {
        let mut body = Value::from(self.fields.clone());
        body["model"] = model.into();
        if !self.history.is_empty() {
            body[self.api.history_field()] = self.history.clone().into();
        }
        body
    }

    /// A field by which the server would call other models than the one that the gate has judged,
    /// or do more than the one call that a budget has made room for.
    #[doc(hidden)]
    pub fn forbidden_field(fields: &Map<String, Value>) -> Option<&'static str> {
        let is_harmless = |value: &Value| {
            value.is_null() || *value == 1 || *value == false || *value == Value::Array(Vec::new())
        };
        let tools = fields.get("tools").and_then(Value::as_array);
        if tools.into_iter().flatten().any(|tool| !tool["model"].is_null()) {
            return Some("tools.model");
        }
        ["n", "best_of", "models", "fallbacks", "background"]
            .into_iter()
            .find(|name| fields.get(*name).is_some_and(|value| !is_harmless(value)))
    }
}

impl WireApi {
    fn history_field(self) -> &'static str {
        match self {
            Self::Chat | Self::Messages => "messages",
            Self::Responses | Self::Embeddings => "input",
        }
    }
}
