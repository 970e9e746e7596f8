use std::num::NonZeroU64;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ModelId;

/// Makes a turn a task that is planned, worked on and reviewed. A stage that is left out here still
/// runs, with the turn's model.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Stages {
    pub plan: Stage,
    /// Pauses on the plan, with a request for approval whose `name` is `plan`. A refusal with a reason has
    /// it changed. With nobody to ask, the plan is the turn's result.
    #[serde(skip_serializing_if = "crate::is_false")]
    pub confirm_plan: bool,
    pub work: Stage,
    pub review: Stage,
    /// Has a model write the final answer. Without it, the answer is the report that was approved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finalize: Option<Stage>,
    /// How often a review may send the work back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_revisions: Option<u8>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Stage {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelId>,
    /// These two can only narrow the session's `stage_timeout_ms` and `max_tool_calls`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tool_calls: Option<u64>,
}
