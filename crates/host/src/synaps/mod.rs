//! Compatibility with Synaps, the agent runtime whose extensions Turnhouse runs unchanged.
//!
//! Version 1 of the extension protocol is Synaps's, as are the variables and files that an
//! extension's config may come from. Its `plugin.json` is read in `discovery::manifest`.

pub(crate) mod config_files;
pub(crate) mod v1;
pub(crate) mod variables;

/// The release of Synaps that extensions are told they run under.
pub(crate) const SYNAPS_VERSION: &str = "0.11.1";

/// The version of the extension protocol that a sidecar speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// Synaps's: one request at a time, and no cancel.
    V1 = 1,
    /// Turnhouse's own.
    V2 = 2,
}
