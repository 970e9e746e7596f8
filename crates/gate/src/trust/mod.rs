//! trust.json: what the user has granted, and what they have disabled.

mod access;
mod digest;
mod file;

pub use access::{Access, Network, Sandbox, WorkspaceAccess};
pub use digest::{DigestError, digest};
pub use file::{Disabled, Grant, Pin, Trust, TrustFileError};
