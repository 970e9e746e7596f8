use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{FileChange, Usage, is_default};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TurnResult {
    pub session_id: String,
    pub turn_id: String,
    #[serde(flatten)]
    pub ending: Ending,
}

impl TurnResult {
    pub fn new(session_id: String, turn_id: String, ending: Ending) -> Self {
        Self { session_id, turn_id, ending }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Ending {
    pub status: TurnStatus,
    /// The text of the turn's last assistant message.
    pub text: String,
    /// That text as JSON, if the turn had an `output_schema`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<Value>,
    /// How many times the model replied.
    pub rounds: u64,
    pub usage: Usage,
    /// Of the calls to models whose price is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    /// Of `cost`. Absent if the config has prices and names no `currency`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub currency: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<TurnError>,
    /// The first 100 files that it and its child agents changed, without their diffs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<FileChange>,
    /// How many more they changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub more_files: u64,
    /// How many of their calls a rule, a hook, the mode or the user denied, or nobody was there to allow.
    #[serde(default, skip_serializing_if = "is_default")]
    pub denied_calls: u64,
}

impl Ending {
    /// Whether the provider refused the turn, whose messages then stay out of later requests.
    pub fn was_refused(&self) -> bool {
        self.error.as_ref().is_some_and(|error| error.code == ErrorCode::Refused)
    }

    /// Whether a hook blocked the turn, whose messages then stay out of later requests.
    pub fn was_blocked(&self) -> bool {
        self.error.as_ref().is_some_and(|error| error.code == ErrorCode::Blocked)
    }

    /// Whether the gate ended the turn, whose unanswered prompts then stay out of later requests.
    pub fn was_stopped_by_the_gate(&self) -> bool {
        self.error
            .as_ref()
            .is_some_and(|error| error.code.is_refusal() || error.code == ErrorCode::BudgetExceeded)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TurnStatus {
    #[default]
    Completed,
    Failed,
    Canceled,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct TurnError {
    pub code: ErrorCode,
    pub message: String,
    /// Text that a sidecar wrote. Treat it as untrusted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

impl TurnError {
    pub fn new(code: ErrorCode, message: impl fmt::Display) -> Self {
        Self { code, message: message.to_string(), detail: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorCode {
    ModelUnknown,
    Untrusted,
    TrustDisabled,
    TrustUnreadable,
    AuditUnavailable,
    SidecarUnavailable,
    SidecarCrashed,
    ProviderError,
    /// The provider refused the prompt. `detail` has its reason.
    Refused,
    Timeout,
    BudgetExceeded,
    LoopDetected,
    ContextOverflow,
    OutputInvalid,
    ReviewRejected,
    WorkspaceUnavailable,
    Storage,
    Interrupted,
    /// A hook kept a prompt or a request from leaving. `detail` has its reason.
    Blocked,
    /// A `before_request` hook could not answer, so the request was not sent.
    GuardUnavailable,
    /// The administrator's policy, or the caller's key, does not allow it, or the policy cannot be read.
    PolicyDenied,
    /// A code from a later release.
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

impl ErrorCode {
    /// Whether the gate refused the call. A refusal by the provider is `Refused`.
    pub fn is_refusal(self) -> bool {
        matches!(
            self,
            Self::Untrusted
                | Self::TrustDisabled
                | Self::TrustUnreadable
                | Self::AuditUnavailable
                | Self::Blocked
                | Self::GuardUnavailable
                | Self::PolicyDenied
        )
    }
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
