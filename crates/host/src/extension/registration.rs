//! What a sidecar offers.

use std::sync::Arc;

use arc_swap::ArcSwap;
use turnhouse_gate::trust::Grant;
use turnhouse_protocol::extension::{PromptSpec, ProviderSpec, ToolSpec};

/// The providers and tools that a process registered in its handshake.
///
/// The grant pins the extension's files, so this stays valid for as long as the grant is the same,
/// even after the process has stopped.
pub(crate) struct Registration {
    /// `None` for a bundled sidecar.
    pub(crate) grant: Option<Grant>,
    pub(crate) instructions: Option<Arc<str>>,
    pub(crate) prompts: Vec<PromptSpec>,
    /// What it has started without.
    pub(crate) notices: Vec<String>,
    pub(crate) providers: Vec<ProviderSpec>,
    /// Swapped when the sidecar sends `tools.replace`.
    pub(crate) tools: ArcSwap<Vec<ToolSpec>>,
}
