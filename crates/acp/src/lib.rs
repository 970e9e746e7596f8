//! The bridge for editors: an agent of the [Agent Client Protocol](https://agentclientprotocol.com)
//! that is an ordinary client of the daemon.
//!
//! [`Agent`] turns an editor's requests into calls of the socket API, and a turn's events into the
//! updates and permission requests that an editor shows. It stores nothing: a session's history is
//! the daemon's, and a tool call runs only if the daemon lets it.
//!
//! The program that runs the bridge supplies the rest: the JSON-RPC link to the editor, as a
//! [`Transport`], and the way to the daemon, as a [`Launcher`].

mod agent;
mod calls;
mod commands;
mod content;
mod diff;
mod editor;
mod error;
mod launcher;
mod permission;
mod plan;
mod servers;
mod settings;
mod turn;
mod updates;

pub use agent::{Agent, Response};
pub use editor::{SentRequest, Transport};
pub use error::Error;
pub use launcher::{BoxError, Consent, EditorServer, Launcher, SessionDefaults};
