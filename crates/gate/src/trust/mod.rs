//! trust.json: what the user has granted, and what they have disabled.

pub(crate) mod access;
pub(crate) mod digest;
pub(crate) mod file;

pub use access::{Access, Hook, Network, Sandbox, WorkspaceAccess};
pub use digest::{DigestError, digest, digests, is_undigested};
pub use file::{Disabled, Grant, Pin, Trust, TrustFileError};
