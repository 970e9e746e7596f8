//! Trust, the audit log, and the permits that depend on both.
//!
//! The host starts no sidecar, and calls no provider, hook or command, without a permit. Only
//! [`Gate`] makes one: after trust.json allows the operation, and its record is on disk. If either
//! file cannot be used, the answer is a [`Refusal`]. A tool call needs a permit too, which says that
//! its approval is on record.
//!
//! - [`trust`] is trust.json: what the user has granted, and what they have disabled.
//! - [`audit`] is the hash-chained log, with its readers and its verifier.
//!
//! This crate starts no process, and never sees a message's content.

pub mod audit;
mod clock;
mod edits;
mod egress;
mod error;
mod file_state;
mod gate;
mod permit;
mod step;
#[cfg(test)]
mod tests;
mod tool_permit;
pub mod trust;

pub use edits::{Parts, Reading, claim_config};
pub use egress::{Dialer, EgressPermit, Purpose, Traffic};
pub use error::{ChangeError, Recorded, Refusal};
pub use gate::{Candidate, Gate};
pub use permit::{Action, CallPermit, Cleared, PermitMismatch, RequestPermit, SpawnPermit};
pub use step::Step;
pub use tool_permit::{ToolPermit, ToolScope};
