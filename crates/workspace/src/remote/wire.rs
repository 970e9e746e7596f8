use std::{path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use turnhouse_protocol::api::Environment;
use turnhouse_rpc::{Framing, Options};
use turnhouse_undo::Author;

use crate::{
    call::CallIds,
    local::Approved,
    operation::OperationKind,
    session::Granted,
    settings::{Restrictions, ShellSettings},
};

/// Goes up with every change that an older node could not follow, such as a new restriction.
pub(super) const PROTOCOL: u32 = 2;
pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");
pub(super) const MAX_FRAME_BYTES: usize = 128 << 20;

pub(super) const OPEN: &str = "node.open";
pub(super) const CALL: &str = "node.call";
/// The notification of the `CallIds` of a call that is to stop, and then be answered.
pub(super) const CANCEL: &str = "node.cancel";
pub(super) const PROGRESS: &str = "node.progress";
pub(super) const PROCESSES: &str = "node.processes";
pub(super) const KILL: &str = "node.kill";
/// These three go from the node to the daemon's overseer.
pub(super) const CONNECT: &str = "node.connect";
pub(super) const CLOSED: &str = "node.closed";
pub(super) const DEVICE: &str = "node.device";
pub(super) const ALIVE: &str = "node.alive";

/// Both the params and the result of `node.open`. Every version reads this much.
#[derive(Serialize, Deserialize)]
pub(super) struct Greeting {
    pub(super) ids: CallIds,
    pub(super) protocol: u32,
    pub(super) version: String,
    /// In the params, an `Opening`, to be read only if `protocol` is ours.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub(super) workspace: Value,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Opening {
    /// Names the temporary folder, which outlasts the link.
    pub(super) session_id: String,
    /// Whose the changes are that are made from now on.
    pub(super) author: Author,
    pub(super) root: PathBuf,
    pub(super) restrictions: Restrictions,
    /// With its paths as they were written, since `~` is the node's.
    pub(super) shell: ShellSettings,
    pub(super) secret_files: Vec<String>,
    /// Only what `env_allow` names.
    pub(super) env: Environment,
    pub(super) silence: Duration,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Request {
    pub(super) ids: CallIds,
    pub(super) tool: OperationKind,
    pub(super) input: Value,
    pub(super) approved: Approved,
    pub(super) granted: Granted,
    pub(super) max_bytes: usize,
    pub(super) shows_output: bool,
    pub(super) timeout: Duration,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Reply {
    pub(super) ids: CallIds,
    pub(super) outcome: crate::call::Ran,
    /// Whether the node has any that would end with the link.
    #[serde(default)]
    pub(super) has_processes: bool,
}

impl Greeting {
    pub(super) fn new(ids: CallIds, workspace: Value) -> Self {
        Self { ids, protocol: PROTOCOL, version: VERSION.to_owned(), workspace }
    }
}

pub(super) fn options() -> Options {
    Options { max_frame_bytes: MAX_FRAME_BYTES, ..Options::new(Framing::ContentLength) }
}
