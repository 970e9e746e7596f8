//! Finds, starts, supervises and calls sidecars. It knows nothing of sessions or the turn loop.

mod error;
mod handshake;
mod host;
mod launch;
pub mod manifest;
mod output;
mod provider;
mod reply;
mod request;
mod sidecar;
mod stream;
mod supervisor;
mod tool;

pub use error::{Fault, HostError};
pub use host::{Host, PluginSettings, Settings};
pub use provider::{ProviderSlot, Route};
pub use stream::{Delta, StreamLimits};
pub use tool::{ExtensionTool, ToolSlot};
