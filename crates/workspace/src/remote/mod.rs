//! Workspaces on another machine: `connection` is the daemon's end, and `node` the other.
//!
//! They speak JSON-RPC, framed by `Content-Length` so that a login banner does no harm.

mod connection;
mod link;
mod node;
mod oversight;
mod policy;
mod pulse;
mod wire;

pub(crate) use connection::Connection;
pub(crate) use link::Link;
pub use link::Unreachable;
pub use node::{Node, serve};
pub use policy::NodePolicy;
