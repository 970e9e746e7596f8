//! Changes to files, and their undoing. A path is relative to the session's folder, unless it is outside
//! that. A folder's ends in `/`.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FileChange {
    pub path: String,
    pub change: ChangeKind,
    /// A unified diff. There is none of a binary file, a very large change, or what undo does not cover.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
}

impl FileChange {
    pub fn new(path: String, change: ChangeKind) -> Self {
        Self { path, change, diff: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ChangeKind {
    Created,
    Deleted,
    #[serde(other)]
    Modified,
}

impl fmt::Display for ChangeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A file that a rewind leaves as it is, or would.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct KeptFile {
    pub path: String,
    pub reason: String,
}

impl KeptFile {
    pub fn new(path: String, reason: impl fmt::Display) -> Self {
        Self { path, reason: reason.to_string() }
    }
}

/// The session goes back to how it was just before a turn. The log keeps every event.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Rewind {
    /// The first turn that is undone.
    pub to_turn_id: String,
    /// The start of that turn's prompt.
    pub title: String,
    /// Which parts were rewound. Neither was, if the rewind failed.
    pub files: bool,
    pub conversation: bool,
    pub restored: Vec<String>,
    /// Those of `restored` that did not exist before, and so are gone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<String>,
    /// A file that went back only part of the way is here too.
    pub kept: Vec<KeptFile>,
    /// Where else the turns may have changed something, in words for the user.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}
