use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Environment;
use crate::{ModelId, is_false};

/// Queues a workflow as a turn of the session.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct WorkflowStart {
    pub session_id: String,
    pub name: String,
    /// Text, or any JSON. It is added to every step's prompt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<Value>,
    /// Keeps the steps that this session has already finished with the same input.
    #[serde(default, skip_serializing_if = "is_false")]
    pub resume: bool,
    /// For the steps that name none, in place of the session's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<super::Approval>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<Environment>,
}

impl WorkflowStart {
    pub fn new(session_id: impl Into<String>, name: impl Into<String>) -> Self {
        Self {
            session_id: session_id.into(),
            name: name.into(),
            input: None,
            resume: false,
            model: None,
            approval: None,
            env: None,
        }
    }
}

/// `workflow.start`, then `turn.wait`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct WorkflowRun(pub WorkflowStart);
