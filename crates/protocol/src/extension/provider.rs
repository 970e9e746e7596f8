use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use super::ToolSpec;
use crate::{Block, Message, Usage, is_false};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ProviderSpec {
    pub id: String,
    #[serde(default)]
    pub display_name: String,
    #[serde(default)]
    pub description: String,
    #[serde(default)]
    pub models: Vec<ModelSpec>,
    /// Any model id is passed on, and `provider.models` lists them.
    #[serde(default, skip_serializing_if = "is_false")]
    pub dynamic_models: bool,
}

impl ProviderSpec {
    pub fn new(id: impl Into<String>, description: impl Into<String>) -> Self {
        let id = id.into();
        Self { display_name: id.clone(), id, description: description.into(), ..Self::default() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModelSpec {
    pub id: String,
    #[serde(default)]
    pub capabilities: ModelCapabilities,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context_window: Option<u64>,
}

impl ModelSpec {
    /// A model that streams and takes tools.
    pub fn new(id: impl Into<String>) -> Self {
        let capabilities = ModelCapabilities { streaming: true, tool_use: true };
        Self { id: id.into(), capabilities, context_window: None }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ModelCapabilities {
    pub streaming: bool,
    pub tool_use: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ProviderRequest {
    pub provider_id: String,
    pub model_id: String,
    /// The whole `plugin:provider:model`.
    pub model: String,
    pub messages: Vec<Arc<Message>>,
    pub system_prompt: Option<String>,
    pub tools: Vec<ToolSpec>,
    pub temperature: Option<f64>,
    pub max_tokens: Option<u64>,
    pub thinking_budget: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<Endpoint>,
}

/// Where a provider configured under `[providers.NAME]` sends this one call.
#[derive(Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Endpoint {
    pub base_url: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy: Option<String>,
}

// The key is a secret, and either URL may hold a password.
impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").finish_non_exhaustive()
    }
}

/// A model's whole reply. This is what is stored; stream events are only shown.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reply {
    pub content: Vec<Block>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_reason: Option<String>,
    /// None when the provider did not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

impl Reply {
    pub fn new(content: Vec<Block>) -> Self {
        Self { content, stop_reason: None, usage: None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StreamEvent {
    /// The JSON-RPC id of the `provider.stream` request.
    pub request_id: u64,
    /// `text` or `thinking`.
    #[serde(rename = "type")]
    pub kind: String,
    pub delta: String,
}

impl StreamEvent {
    pub fn text(request_id: u64, delta: impl Into<String>) -> Self {
        Self { request_id, kind: "text".into(), delta: delta.into() }
    }

    pub fn thinking(request_id: u64, delta: impl Into<String>) -> Self {
        Self { request_id, kind: "thinking".into(), delta: delta.into() }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ListModels {
    pub provider_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<Endpoint>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ListedModels {
    pub models: Vec<ModelSpec>,
}
