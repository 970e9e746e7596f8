//! The audit log: one JSON object a line, each holding the hash of the line before.
//!
//! A record goes from `log`, the queue, to `writer`, which commits in batches, to `chain`, which
//! appends to the file. [`Snapshot`] reads the log back, and [`verify`] checks it.

mod chain;
pub(crate) mod head;
mod lines;
pub(crate) mod log;
pub(crate) mod record;
mod segments;
mod verify;
pub(crate) mod writer;

pub use head::{Checkpoint, Head};
pub use record::{Decision, HookRef, HookStep, Intent, Loss, ToolRecord};
pub use segments::{Follower, Snapshot};
pub use verify::{Fault, FaultKind, Report, Torn, verify};
pub use writer::{Durability, Writer};
