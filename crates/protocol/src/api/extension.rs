use std::{fmt, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Environment, Unavailable};
use crate::TurnError;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ExtensionList {}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Extensions {
    pub extensions: Vec<ExtensionInfo>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ExtensionInfo {
    pub id: String,
    pub state: ExtensionState,
    pub bundled: bool,
    /// Whether it is an `[mcp.NAME]` entry of the config.
    #[serde(default, skip_serializing_if = "crate::is_false")]
    pub mcp: bool,
    /// Whether it is confined when it runs.
    #[serde(default)]
    pub sandboxed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ExtensionState {
    Untrusted,
    Disabled,
    Invalid,
    #[default]
    Stopped,
    Starting,
    Running,
    /// It failed, and will be started again after a pause.
    Backoff,
    /// A state from a later release.
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

impl fmt::Display for ExtensionState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ExtensionGet {
    pub id: String,
    /// Starts it first, if it is trusted and has not said what it has.
    #[serde(default)]
    pub start: bool,
}

impl ExtensionGet {
    pub fn new(id: impl Into<String>) -> Self {
        Self { id: id.into(), start: false }
    }
}

/// A sidecar wrote `stray_output`, `denial`, `log` and the failure's `detail`. Treat them as untrusted.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ExtensionDetails {
    #[serde(flatten)]
    pub info: ExtensionInfo,
    pub folder: Option<PathBuf>,
    pub protocol_version: Option<u32>,
    /// What it registered, if it has run under its present grant.
    pub providers: Vec<String>,
    pub tools: Vec<String>,
    /// The commands that its manifest lists.
    pub commands: Vec<String>,
    /// How many of its processes the daemon has started.
    pub starts: u64,
    pub last_failure: Option<TurnError>,
    /// The last text on its stdout that was not a message.
    pub stray_output: Option<String>,
    /// The last line of the log that looks like a refusal by the sandbox.
    pub denial: Option<String>,
    /// The end of its stderr, with the host's notes.
    pub log: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub granted: Option<Granted>,
}

/// An extension's grant, in words for the user.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Granted {
    /// Each thing that it allows, to follow "it may".
    pub may: Vec<String>,
    pub at: String,
    /// Of the files that it is for, or `unpinned`.
    pub digest: String,
    /// Where the extension was installed from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// It has hooks that block all that they match while it is disabled.
    pub guards: bool,
}

/// Refuses every new call to an extension. Only the command line enables it again.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ExtensionDisable {
    pub id: String,
    /// Shown with each refusal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl ExtensionDisable {
    pub fn new(id: impl Into<String>) -> Self {
        Self { id: id.into(), reason: None }
    }
}

/// Takes an extension's grant away, and kills its processes. Only the command line grants.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ExtensionRevoke {
    pub id: String,
}

impl ExtensionRevoke {
    pub fn new(id: impl Into<String>) -> Self {
        Self { id: id.into() }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TrustNarrowed {
    /// Why the change is not in the audit log. It holds all the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unrecorded: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ExtensionReload {
    /// By default, every extension that is running or that has tools or hooks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Where to look first for the variables that the extension's manifest names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<Environment>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Reloaded {
    pub extensions: Vec<ExtensionInfo>,
    /// Those whose new process did not start. An old one that is still trusted runs on.
    pub failed: Vec<Unavailable>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ExtensionInvoke {
    pub id: String,
    pub command: String,
    #[serde(default)]
    pub args: Vec<String>,
    /// The workspace, for an extension that runs one process a folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<PathBuf>,
}

impl ExtensionInvoke {
    pub fn new(id: impl Into<String>, command: impl Into<String>) -> Self {
        Self { id: id.into(), command: command.into(), ..Self::default() }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Invoked {
    pub result: Value,
    pub output: Vec<CommandOutput>,
    /// There was more output than is kept.
    pub truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<TurnError>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct CommandOutput {
    /// `text`, `system` or `error`, with `content`; or `table`, with `headers` and `rows`.
    pub kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub content: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rows: Vec<Vec<String>>,
}
