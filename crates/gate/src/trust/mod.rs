//! trust.json: what the user has granted, what they have disabled, and applications' keys.

pub(crate) mod access;
mod changes;
pub(crate) mod digest;
pub(crate) mod file;
mod keys;
pub(crate) mod network;

pub use access::{Access, Hook, Sandbox, WorkspaceAccess};
pub use digest::{DigestError, digest, digests, is_undigested};
pub use file::{Disabled, Grant, Pin, Source, Trust, TrustFileError};
pub use keys::Key;
pub use network::{HostPort, Network, NetworkEntry, NetworkError};
