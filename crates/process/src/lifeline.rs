//! What passes on the socket between the daemon and a warden, one JSON value a line.
//!
//! The daemon sends the `Order`. Any byte after it asks for SIGTERM, and the end of the stream for
//! SIGKILL; the kernel sends that end for a daemon that has died.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::sandbox::Policy;

/// What the warden is to start. Its fields are those of [`Program`](crate::Program).
#[derive(Serialize, Deserialize)]
pub(crate) struct Order {
    pub(crate) path: PathBuf,
    pub(crate) name: Option<String>,
    pub(crate) args: Vec<String>,
    pub(crate) cwd: PathBuf,
    /// The child's environment. It is not passed as the warden's own, since the warden is
    /// unconfined and would obey `LD_PRELOAD`.
    pub(crate) env: Vec<(String, String)>,
    pub(crate) one_output: bool,
    pub(crate) sandbox: Option<Policy>,
    /// The daemon's, since the warden has no environment from which to read an override.
    pub(crate) landlock_abi: u8,
    pub(crate) scratch: PathBuf,
}

/// What a warden tells the daemon.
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
