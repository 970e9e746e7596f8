//! The audit log: one JSON object a line, each holding the hash of the line before.
//!
//! A record goes from [`Log`], the queue, to [`Writer`], which takes it in batches, to `chain`, which
//! appends to the file. The store has a [`Mirror`] of the lines that are not synced yet. [`Snapshot`]
//! reads the log back, and [`verify`] checks it.

mod chain;
mod head;
mod intents;
mod lines;
pub(crate) mod log;
mod mirror;
pub(crate) mod record;
mod segments;
mod verify;
mod writer;

pub use head::{Checkpoint, Head};
pub use log::Log;
pub use mirror::{Mirror, MirrorUpdate};
pub use record::{Decision, HookRef, HookStep, Intent, Loss, ToolRecord};
pub use segments::{Follower, Segment, Snapshot};
pub use verify::{Fault, FaultKind, Report, Torn, verify};
pub use writer::{Role, Writer};
