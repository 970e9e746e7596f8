use std::{fmt, path::PathBuf, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Message;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum HookKind {
    BeforeToolCall,
    AfterToolCall,
    BeforeMessage,
    OnMessageComplete,
    OnCompaction,
    OnSessionStart,
    OnSessionEnd,
    BeforeRequest,
}

impl fmt::Display for HookKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Every key is always sent, as null where the kind has no use for it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct HookEvent {
    pub kind: HookKind,
    /// The name that the model sees.
    pub tool_name: Option<String>,
    /// `ID:tool` for an extension's tool, and otherwise `tool_name`.
    pub tool_runtime_name: Option<String>,
    pub tool_input: Option<Value>,
    pub tool_output: Option<String>,
    pub message: Option<String>,
    pub session_id: Option<String>,
    pub transcript: Option<Vec<Arc<Message>>>,
    pub data: Option<Value>,
    /// The session's folder, if that is on this machine.
    pub cwd: Option<PathBuf>,
    /// Whether `tool_output` tells of a failure.
    pub is_error: Option<bool>,
}

impl HookEvent {
    pub fn new(kind: HookKind) -> Self {
        Self {
            kind,
            tool_name: None,
            tool_runtime_name: None,
            tool_input: None,
            tool_output: None,
            message: None,
            session_id: None,
            transcript: None,
            data: None,
            cwd: None,
            is_error: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "action", rename_all = "snake_case")]
#[non_exhaustive]
pub enum HookAction {
    Continue,
    Block {
        reason: String,
    },
    Confirm {
        message: String,
    },
    Modify {
        input: Value,
    },
    Replace {
        output: String,
    },
    Inject {
        content: String,
    },
    /// Goes on, and shows the user this.
    Notify {
        message: String,
    },
    /// Advice for Synaps's context management. Turnhouse accepts it and does nothing.
    ContextPhase {
        phase: String,
    },
}
