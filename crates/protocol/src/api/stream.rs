use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Environment, KeyToken};
use crate::{
    Block, Controls, Message, ModelId, Original, Sampling, TurnError, Usage,
    extension::{ErrorData, ToolSpec},
};

/// One call to a model, through the gate, with no session and no tool loop.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ModelStream {
    pub model: ModelId,
    pub messages: Vec<Message>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system: Option<String>,
    /// The caller's own. Their calls are in the reply, for the caller to run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<ToolSpec>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sampling: Option<Sampling>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<String>,
    /// It is asked for, but the reply is not checked against it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Map<String, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<Environment>,
    /// Makes the call on behalf of an application's key, within its models and budgets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<KeyToken>,
    /// A W3C `traceparent`, whose trace its spans go on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
    /// With these, even if none is set, the first event is `started`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controls: Option<Box<Controls>>,
    /// If the provider speaks its API, the reply comes as `raw` events, in place of deltas.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub original: Option<Box<Original>>,
}

/// Estimates how many tokens a request has. Nothing is sent to its model.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct ModelCountTokens(pub ModelStream);

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TokenCount {
    pub input_tokens: u64,
}

impl ModelStream {
    pub fn new(model: ModelId, messages: Vec<Message>) -> Self {
        Self {
            model,
            messages,
            system: None,
            tools: Vec::new(),
            sampling: None,
            effort: None,
            output_schema: None,
            env: None,
            token: None,
            traceparent: None,
            controls: None,
            original: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum ModelEvent {
    /// It comes just before the first piece of the reply, or before `finished`.
    #[non_exhaustive]
    Started {
        /// The call's id in the audit log.
        call_id: String,
    },
    /// The JSON of one of the server's own events. None is ever left out.
    #[non_exhaustive]
    Raw {
        data: String,
    },
    #[non_exhaustive]
    TextDelta {
        text: String,
    },
    #[non_exhaustive]
    ThinkingDelta {
        text: String,
    },
    /// The subscriber is too far behind, so no more deltas come. `finished` has the whole reply.
    #[non_exhaustive]
    Lagged {},
    Finished(Box<ModelEnding>),
    /// An event from a later release.
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

impl ModelEvent {
    pub fn started(call_id: String) -> Self {
        Self::Started { call_id }
    }

    pub fn raw(data: String) -> Self {
        Self::Raw { data }
    }

    pub fn text_delta(text: String) -> Self {
        Self::TextDelta { text }
    }

    pub fn thinking_delta(text: String) -> Self {
        Self::ThinkingDelta { text }
    }

    pub fn lagged() -> Self {
        Self::Lagged {}
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ModelEnding {
    pub content: Vec<Block>,
    pub stop_reason: Option<String>,
    /// Which of `stop` ended the reply, where that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_sequence: Option<String>,
    pub usage: Option<Usage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    /// Of `cost`. Absent if the config has prices and names no `currency`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub currency: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<TurnError>,
    /// What the user should know, such as an image that was left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
    /// What the call went without, as the audit log has it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub losses: Vec<String>,
    /// What the provider said of its error, for a caller that would try again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reported: Option<ErrorData>,
}
