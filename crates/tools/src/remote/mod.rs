//! Workspaces on another machine: `connection` is the daemon's end, and `node` the other.
//!
//! They speak JSON-RPC, framed by `Content-Length` so that a login banner does no harm.

mod connection;
mod link;
mod node;
mod policy;
mod pulse;
mod wire;

use std::time::Duration;

pub(crate) use connection::Connection;
pub use link::{Link, Unreached};
pub use node::{Node, serve};
pub use policy::NodePolicy;
pub use wire::CallIds;

#[derive(Clone)]
pub struct Remote {
    /// The workspace's, in the config.
    pub name: String,
    /// The whole command that starts a node and carries its stdio.
    pub command: Vec<String>,
    /// After this long with nothing from the other end, the link is taken to be lost.
    pub silence: Duration,
}

/// What a node is told of a call that was admitted.
pub struct Ticket {
    pub ids: CallIds,
    /// The `subject` of the target that it was approved for.
    pub approved: String,
    pub timeout: Duration,
}
