//! The part of the config that concerns sidecars.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use serde_json::{Map, Value};
use turnhouse_process::Limits;

use crate::mcp::McpServer;

/// The settings in force. Load them at each use, since a reload of the config replaces them.
pub(crate) type LiveSettings = Arc<ArcSwap<Settings>>;

/// All that the host is told of the config.
pub struct Settings {
    /// By extension id.
    pub plugins: BTreeMap<String, PluginSettings>,
    pub timing: Timing,
    /// The largest message to or from a sidecar.
    pub max_frame_bytes: usize,
}

/// How long sidecars are given for each thing.
pub struct Timing {
    /// To answer `initialize` or a listing of models, and to read the host's answers.
    pub handshake: Duration,
    /// How long a round waits for the tools of a sidecar that is starting.
    pub start_wait: Duration,
    /// To answer a hook's event, including the wait for a slot.
    pub hook: Duration,
    /// How long a sidecar has to answer a cancel, and to end after SIGTERM.
    pub grace: Duration,
    /// How long a process may go without a request before it is stopped.
    pub idle_stop: Duration,
}

/// What the config says of one extension.
#[derive(Clone, Default, PartialEq)]
pub struct PluginSettings {
    /// `[extensions.ID.config]`, which is sent in `initialize`.
    pub config: Map<String, Value>,
    /// Whether its tool hooks may fail without blocking the call.
    pub optional: bool,
    pub limits: Limits,
    /// Its `[mcp.ID]` entry, if it is an MCP server.
    pub server: Option<McpServer>,
    /// The names of the configured endpoints that it serves.
    pub endpoints: Vec<String>,
    /// The variables that hold its endpoints' keys.
    pub key_variables: Vec<String>,
}
