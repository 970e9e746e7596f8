//! Trust, policy, budgets, the audit log, and the permits that depend on them.
//!
//! The host starts no sidecar, and calls no provider, hook or command, without a permit. Only
//! [`Gate`] makes one: after trust.json and the policy allow the operation, and its record is on disk.
//! If any of those files cannot be used, the answer is a [`Refusal`]. A tool call needs a permit too,
//! which says that its approval is on record.
//!
//! - [`trust`] is trust.json: what the user has granted and disabled, and applications' keys.
//! - [`policy`] is what the administrator allows.
//! - [`budget`] is what calls may take.
//! - [`audit`] is the hash-chained log, with its readers and its verifier.
//!
//! Start with `calls.rs`. This crate starts no process, and never sees a message's content.

mod address;
pub mod audit;
pub mod budget;
mod calls;
mod clock;
mod edits;
mod egress;
mod error;
mod file_cache;
mod file_state;
mod gate;
mod glob;
mod permit;
pub mod policy;
mod step;
#[cfg(test)]
mod tests;
mod tool_permit;
pub mod trust;

pub use address::Address;
pub use edits::{Parts, Reading, claim_config};
pub use egress::{Dialer, EgressPermit, Purpose, Traffic};
pub use error::{ChangeError, Recorded, Refusal};
pub use gate::{Candidate, Gate, Terms};
pub use glob::{Glob, NoModelPattern};
pub use permit::{Action, CallPermit, Cleared, PermitMismatch, RequestPermit, SpawnPermit};
pub use step::Step;
pub use tool_permit::{ToolPermit, ToolScope};
