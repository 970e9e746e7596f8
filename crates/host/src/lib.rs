//! Finds, starts, supervises and calls sidecars. It knows nothing of sessions or the turn loop.

mod backoff;
mod command;
mod config;
pub mod confine;
mod destination;
mod ending;
mod error;
mod extension;
mod handshake;
mod hooks;
mod host;
mod launch;
mod logbook;
pub mod manifest;
pub mod mcp;
mod memo;
mod models;
mod nested;
mod process;
mod provider;
mod reply;
mod request;
mod secrets;
mod services;
mod shares;
mod status;
mod stream;
mod supervisor;
mod tool;
mod v1;

pub use backoff::jittered_pause;
pub use destination::{Destination, DestinationError, Key};
pub use error::{Fault, HostError};
pub use hooks::{AfterTool, BeforeTool, HookedTool};
pub use host::{Host, PluginSettings, Scope, Settings, Timing};
pub use launch::Folder;
pub use models::Route;
pub use nested::{NestedRequest, NestedRequests, Responder};
pub use provider::{Answer, ProviderSlot, ShownTools};
pub use reply::nests_too_deep;
pub use request::HeldSlot;
pub use stream::{Delta, StreamLimits};
pub use tool::{ExtensionTool, Stock, ToolSlot};

/// The parts of a sidecar's life, for a conformance test that takes them one at a time.
pub mod parts {
    pub use crate::{
        extension::Extension,
        handshake::check as check_handshake,
        hooks::action::{Step, bounded, step},
        launch::Launch,
        reply::is_sound,
        services::Services,
        v1::{INITIALIZE_KEYS, TOOL_CALL_KEYS, adapt},
    };
}
