use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Environment;
use crate::{FileChange, KeptFile, Rewind, is_false};

/// What a session's turns have changed in its files.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SessionDiff {
    pub session_id: String,
    /// By default, all of its turns together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn_id: Option<String>,
    /// For the `via` command of a remote workspace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<Environment>,
}

impl SessionDiff {
    pub fn new(session_id: impl Into<String>) -> Self {
        Self { session_id: session_id.into(), ..Self::default() }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FileChanges {
    pub files: Vec<FileChange>,
    /// What has changed, and cannot be rewound.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub uncovered: Vec<KeptFile>,
    /// Where else something may have changed, in words for the user.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// Undoes a turn and all that came after it. It is recorded as a turn, so it can be undone too.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SessionRewind {
    pub session_id: String,
    /// By default, the last turn that is neither a rewind nor rewound.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn_id: Option<String>,
    /// Undoes the last rewind, in place of a turn.
    #[serde(default, skip_serializing_if = "is_false")]
    pub redo: bool,
    /// Whether files are put back. It is true unless it is given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<bool>,
    /// Whether the messages leave the history. It is true unless it is given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversation: Option<bool>,
    /// For the `via` command of a remote workspace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<Environment>,
}

impl SessionRewind {
    pub fn new(session_id: impl Into<String>) -> Self {
        Self { session_id: session_id.into(), ..Self::default() }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Rewound {
    /// The rewind's own.
    pub turn_id: String,
    #[serde(flatten)]
    pub rewind: Rewind,
}
