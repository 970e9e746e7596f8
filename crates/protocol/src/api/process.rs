use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Lists the commands of a session that have outlasted their calls.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SessionProcesses {
    pub session_id: String,
}

impl SessionProcesses {
    pub fn new(session_id: impl Into<String>) -> Self {
        Self { session_id: session_id.into() }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Processes {
    pub processes: Vec<ProcessInfo>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ProcessInfo {
    pub process_id: String,
    /// The start of its command line.
    pub command: String,
    /// On the machine that has the workspace.
    pub pid: u32,
    pub tty: bool,
    /// One that has ended is listed until the model has read its last output.
    pub running: bool,
}

/// Ends one such command, with all that it has started.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SessionKill {
    pub session_id: String,
    pub process_id: String,
}

impl SessionKill {
    pub fn new(session_id: impl Into<String>, process_id: impl Into<String>) -> Self {
        Self { session_id: session_id.into(), process_id: process_id.into() }
    }
}
