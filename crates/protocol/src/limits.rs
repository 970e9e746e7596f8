use std::num::NonZeroU64;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A turn's limits. One left unset takes the value in the config, or else the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_rounds: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tool_calls: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_timeout_ms: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tool_output_bytes: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_turn_output_bytes: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream_idle_ms: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_response_bytes: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_parallel_tools: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval_timeout_ms: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn_timeout_ms: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage_timeout_ms: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_turn_tokens: Option<NonZeroU64>,
    /// How often a provider call is made again after a failure that may pass.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_retries: Option<u32>,
    /// In the config's `currency` if it has prices, and otherwise in USD.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_turn_cost: Option<f64>,
}

impl Limits {
    /// A child agent's limits, from its parent's and those that were `asked` for it.
    #[doc(hidden)]
    pub fn narrow(self, asked: Self) -> Self {
        // No `..`, so that a new limit does not compile until it says what a child gets.
        Self {
            max_tool_calls: self.max_tool_calls.into_iter().chain(asked.max_tool_calls).min(),
            max_rounds: self.max_rounds,
            tool_timeout_ms: self.tool_timeout_ms,
            max_tool_output_bytes: self.max_tool_output_bytes,
            max_turn_output_bytes: self.max_turn_output_bytes,
            stream_idle_ms: self.stream_idle_ms,
            max_response_bytes: self.max_response_bytes,
            max_parallel_tools: self.max_parallel_tools,
            approval_timeout_ms: self.approval_timeout_ms,
            turn_timeout_ms: self.turn_timeout_ms,
            stage_timeout_ms: self.stage_timeout_ms,
            max_turn_tokens: self.max_turn_tokens,
            max_retries: self.max_retries,
            max_turn_cost: self.max_turn_cost,
        }
    }
}
