//! trust.json: what the user has granted, and what they have disabled.

pub(crate) mod access;
pub(crate) mod digest;
pub(crate) mod file;
mod network;

pub use access::{Access, Hook, Sandbox, WorkspaceAccess};
pub use digest::{DigestError, digest, digests, is_undigested};
pub use file::{Disabled, Grant, Pin, Source, Trust, TrustFileError};
pub use network::{HostPort, Network, NetworkEntry, NetworkError};
