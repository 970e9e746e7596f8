//! The requests that a sidecar may make of the host.
//!
//! `inbox` reads them. It answers `memory.*` and `config.*` from `storage`, and passes `tools.*`
//! through `nested` to the turn whose tool call made them.

pub(crate) mod inbox;
mod memory;
pub(crate) mod nested;
mod params;
pub(crate) mod storage;
