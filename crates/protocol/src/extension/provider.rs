use std::{collections::BTreeMap, fmt, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::ToolSpec;
use crate::{
    Block, Controls, Message, Original, Price, Usage, WireApi, is_default, is_false, or_default,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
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
    /// With any listed, it is sent a request's `controls`, and an `original` that is in one of these.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub wire_apis: Vec<WireApi>,
}

impl ProviderSpec {
    pub fn new(id: impl Into<String>, description: impl Into<String>) -> Self {
        let id = id.into();
        Self { display_name: id.clone(), id, description: description.into(), ..Self::default() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ModelSpec {
    pub id: String,
    #[serde(default)]
    pub capabilities: ModelCapabilities,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context_window: Option<u64>,
    /// The values of `effort` that it takes. With none declared, any value is passed on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub effort_levels: Vec<String>,
    /// More will be known once the model has been called, so the host asks again.
    #[serde(default, skip_serializing_if = "is_false")]
    pub provisional: bool,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub limits: RequestLimits,
    /// The hosted service that runs it, such as `openai`, whose list prices then apply.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub service: Option<String>,
    /// As the provider lists it.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub price_usd: Option<Price>,
    /// When it was released, in seconds since 1970.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub released: Option<i64>,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub lifecycle: Lifecycle,
    /// The server passes the prompt on to a hosted service, so the model is never picked unasked.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub remote: bool,
}

/// What a server takes in one request. The host keeps within it, and tells the user what that cost.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct RequestLimits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tools: Option<usize>,
    /// Media types. With none listed, any image is sent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub image_types: Vec<String>,
    /// Of one image, as base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_image_bytes: Option<usize>,
    /// An image's width or height, in pixels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_image_side: Option<usize>,
    /// Of one PDF.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_pdf_pages: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Lifecycle {
    /// It still answers, but its end has been announced.
    Deprecated,
    Retired,
    #[default]
    #[serde(other)]
    Active,
}

impl ModelSpec {
    /// A model that streams and takes tools.
    pub fn new(id: impl Into<String>) -> Self {
        let capabilities =
            ModelCapabilities { streaming: true, tool_use: true, ..Default::default() };
        Self {
            id: id.into(),
            capabilities,
            context_window: None,
            effort_levels: Vec::new(),
            provisional: false,
            limits: RequestLimits::default(),
            service: None,
            price_usd: None,
            released: None,
            lifecycle: Lifecycle::Active,
            remote: false,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ModelCapabilities {
    pub streaming: bool,
    pub tool_use: bool,
    /// Unless this is false, a version 2 model is sent images.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub images: Option<bool>,
    /// It is sent `document` blocks. Otherwise it gets their text.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_false")]
    pub pdfs: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ProviderRequest {
    pub provider_id: String,
    pub model_id: String,
    /// The whole `plugin:provider:model`.
    pub model: String,
    pub messages: Vec<Arc<Message>>,
    pub system_prompt: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<ToolSpec>,
    pub temperature: Option<f64>,
    pub max_tokens: Option<u64>,
    pub thinking_budget: u64,
    /// How hard the model should think, such as `low` or `high`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<String>,
    /// The JSON Schema of the turn's last reply. The host checks the reply against it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Map<String, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<Endpoint>,
    /// With an endpoint: the window that the host keeps to, for a server that has to be told.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context_window: Option<u64>,
    /// With an endpoint: the same for all of a session's calls, to steer them to one prompt cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_key: Option<String>,
    /// Only for a provider that has `wire_apis`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controls: Option<Box<Controls>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub original: Option<Arc<Original>>,
}

/// Where a provider sends this one call: a built-in endpoint, or a `[providers.NAME]`.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Endpoint {
    pub base_url: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_key: Option<String>,
    /// The header for the key, in place of the API's own. In `Authorization` it follows `Bearer `.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_key_header: Option<String>,
    /// To be sent with every request. The values are secrets.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy: Option<String>,
    /// Certificates to trust besides the system's, as PEM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_pem: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connect_timeout_ms: Option<u64>,
    /// Settings that only the plugin understands.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub options: Map<String, Value>,
}

// The key and the headers are secrets, and either URL may hold a password.
impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").finish_non_exhaustive()
    }
}

/// A model's whole reply. This is what is stored; stream events are only shown.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Reply {
    pub content: Vec<Block>,
    /// One of the words of [`StopReason`], or else the server's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_reason: Option<String>,
    /// None when the provider did not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// With `refusal` or `error`: the server's reason.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub stop_detail: Option<String>,
    /// What the provider says that the call cost.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub cost_usd: Option<f64>,
    /// What the user should know, such as a setting that could not be honoured.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub notices: Vec<String>,
    /// The server's own id for the request, for the audit log.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub request_id: Option<String>,
    /// The names of the `controls` and other fields that were not honoured, for the audit log.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub losses: Vec<String>,
}

impl Reply {
    pub fn new(content: Vec<Block>) -> Self {
        Self {
            content,
            stop_reason: None,
            usage: None,
            stop_detail: None,
            cost_usd: None,
            notices: Vec::new(),
            request_id: None,
            losses: Vec::new(),
        }
    }
}

/// What a `stop_reason` means for its reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StopReason {
    /// `end_turn`, `tool_use` or `stop_sequence`, or none given.
    Complete,
    /// `max_tokens` or `repetition`. What was written stands.
    Cut,
    /// `refusal`. The reply is discarded, and the turn fails.
    Refusal,
    /// `error`. The reply is discarded, and the call is made again.
    Error,
    /// The reply stands, unless it is empty.
    Unknown,
}

impl StopReason {
    /// It also knows OpenAI's words, which many sidecars pass on as they come.
    pub fn of(word: Option<&str>) -> Self {
        match word {
            None | Some("" | "end_turn" | "tool_use" | "stop_sequence" | "stop" | "tool_calls") => {
                Self::Complete
            }
            Some("max_tokens" | "repetition" | "length") => Self::Cut,
            Some("refusal" | "content_filter") => Self::Refusal,
            Some("error") => Self::Error,
            Some(_) => Self::Unknown,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct StreamEvent {
    /// The JSON-RPC id of the `provider.stream` request.
    pub request_id: u64,
    /// `text` or `thinking`; `progress`, whose `delta` says what is being done; or `working`,
    /// which only keeps the call from counting as silent. A provider that has sent the `original`
    /// sends only `raw`, whose `delta` is the JSON of one of the server's own events.
    #[serde(rename = "type")]
    pub kind: String,
    pub delta: String,
    /// With `progress`: how many bytes of `total` are done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub done: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<u64>,
}

impl StreamEvent {
    pub fn text(request_id: u64, delta: impl Into<String>) -> Self {
        Self::new(request_id, "text", delta.into())
    }

    pub fn thinking(request_id: u64, delta: impl Into<String>) -> Self {
        Self::new(request_id, "thinking", delta.into())
    }

    pub fn raw(request_id: u64, event: impl Into<String>) -> Self {
        Self::new(request_id, "raw", event.into())
    }

    pub fn progress(request_id: u64, task: impl Into<String>, done: u64, total: u64) -> Self {
        Self {
            done: Some(done),
            total: Some(total),
            ..Self::new(request_id, "progress", task.into())
        }
    }

    pub fn working(request_id: u64) -> Self {
        Self::new(request_id, "working", String::new())
    }

    fn new(request_id: u64, kind: &str, delta: String) -> Self {
        Self { request_id, kind: kind.into(), delta, done: None, total: None }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ListModels {
    pub provider_id: String,
    /// The host is about to call this model, and needs no other in the answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<Endpoint>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ListedModels {
    pub models: Vec<ModelSpec>,
}
