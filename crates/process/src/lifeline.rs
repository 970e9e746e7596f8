//! What passes on the socket between the daemon and a warden, one JSON value a line.
//!
//! The daemon sends the `Order`. Any byte after it asks for SIGTERM, and the end of the stream for
//! SIGKILL; the kernel sends that end for a daemon that has died.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::sandbox::Policy;

#[derive(Serialize, Deserialize)]
pub(crate) struct Order {
    pub(crate) path: PathBuf,
    pub(crate) name: Option<String>,
    pub(crate) args: Vec<String>,
    pub(crate) cwd: PathBuf,
    /// Not the warden's own, which is unconfined and would obey `LD_PRELOAD`.
    pub(crate) env: Vec<(String, String)>,
    pub(crate) one_output: bool,
    pub(crate) sandbox: Option<(Policy, u8)>,
    pub(crate) scratch: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Notice {
    Started { pid: u32 },
    NotStarted { reason: String },
    Denied { what: String },
    Exited { wait_status: i32 },
}

pub(crate) fn line(message: &impl Serialize) -> std::io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
