//! What passes on the socket between the daemon and a warden, one JSON value a line.
//!
//! The daemon sends a `Start`, and then `Order`s. The end of the stream asks for SIGKILL; the kernel
//! sends that end for a daemon that has died.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::limits::Exceeded;

/// `P` is a [`Program`](crate::Program), or a reference to one.
#[derive(Serialize, Deserialize)]
pub(crate) struct Start<P> {
    pub(crate) program: P,
    /// The daemon's, since the warden has no environment from which to read an override.
    pub(crate) landlock_abi: u8,
    /// False once an earlier warden has found that this machine withholds them.
    pub(crate) tries_namespaces: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    Terminate,
    Pause,
    Resume,
    /// The answer to a [`Notice::Dial`]: where to connect the socket, unless it is denied.
    Connect {
        dial: u64,
        to: Option<SocketAddr>,
    },
}

/// What a warden tells the daemon.
#[derive(Serialize, Deserialize)]
pub(crate) enum Notice {
    Started {
        pid: u32,
    },
    NotStarted {
        reason: String,
    },
    /// It could not set its namespaces up, and has ended.
    NoNamespaces,
    Denied {
        what: String,
    },
    /// A socket whose own port is `from` waits to be connected.
    Dial {
        id: u64,
        to: SocketAddr,
        from: u16,
    },
    Exceeded(Exceeded),
    Exited {
        wait_status: i32,
    },
}

pub(crate) fn line(message: &impl Serialize) -> std::io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
