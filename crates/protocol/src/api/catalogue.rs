use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Environment;
use crate::{ModelId, Price, Source, TurnError, extension::Lifecycle, is_default, is_false};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ModelList {
    /// Where to look for the keys that endpoints need to list their models.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<Environment>,
    /// Asks only this `plugin`, `plugin:provider` or model, even if it does not seem to be in use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only: Option<String>,
    /// Lists only the models that this key may use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<super::KeyToken>,
}

/// Which model to use when the user has named none.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ModelPick {
    /// The folder that the session is to be in, whose project may name a model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<std::path::PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<Environment>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PickedModel {
    pub model: ModelId,
    /// For the user to read. Absent if the config names the model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl PickedModel {
    pub fn new(model: ModelId, reason: Option<String>) -> Self {
        Self { model, reason }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Models {
    pub models: Vec<ModelInfo>,
    pub endpoints: Vec<EndpointInfo>,
    pub unavailable: Vec<Unavailable>,
    /// The config's aliases, each with the model that it stands for.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub aliases: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ModelInfo {
    /// `plugin:provider:model`.
    pub id: String,
    pub streaming: bool,
    pub tool_use: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context_window: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context_window_source: Option<Source>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub images: Option<bool>,
    /// It is sent a PDF itself, and not the PDF's text.
    #[serde(default, skip_serializing_if = "is_false")]
    pub pdfs: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub effort_levels: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub price: Option<Price>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub price_source: Option<Source>,
    /// Of `price`. Absent if the config has prices and names no `currency`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub currency: Option<String>,
    /// In seconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub released: Option<i64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub lifecycle: Lifecycle,
    /// Its server passes the prompt on to a hosted service, as Ollama does for its cloud models.
    #[serde(default, skip_serializing_if = "is_false")]
    pub remote: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct EndpointInfo {
    /// `plugin:provider`.
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_key_env: Option<String>,
    /// Absent if it has no key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_source: Option<KeySource>,
    /// It is built in, and the config does not mention it.
    #[serde(default)]
    pub built_in: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum KeySource {
    Client,
    Daemon,
    File,
    Command,
    /// A source from a later release.
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

/// An extension or provider that is missing from a listing, and why.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Unavailable {
    pub id: String,
    pub error: TurnError,
}

impl Unavailable {
    pub fn new(id: impl Into<String>, error: impl Into<TurnError>) -> Self {
        Self { id: id.into(), error: error.into() }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ToolList {
    /// Lists only these, and starts only the extensions that could have them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub names: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Tools {
    pub tools: Vec<ToolInfo>,
    pub unavailable: Vec<Unavailable>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolInfo {
    /// The name that the model sees.
    pub name: String,
    pub description: String,
    pub input_schema: Map<String, Value>,
    /// Whether it runs without approval.
    pub read_only: bool,
    /// The extension that has it; absent for a built-in tool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extension: Option<String>,
    #[serde(default)]
    pub health: ToolHealth,
}

/// How a tool has fared since the daemon started.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolHealth {
    pub calls: u64,
    /// The share of calls whose result was not an error, from 0 to 1.
    pub success_rate: Option<f64>,
    pub mean_latency_ms: Option<u64>,
    /// `closed` while calls go through, `open` while they are refused, and `half_open` when the
    /// next one will be let through as a test.
    pub breaker: String,
}
