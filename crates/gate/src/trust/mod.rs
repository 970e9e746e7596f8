//! trust.json: what the user has granted, and what they have disabled.

mod access;
mod digest;
mod file;

pub use access::{Access, Hook, Network, Sandbox, WorkspaceAccess};
pub use digest::{DigestError, digest, digests, is_undigested};
pub(crate) use file::Reader;
pub use file::{Disabled, Grant, Pin, Trust, TrustFileError};
