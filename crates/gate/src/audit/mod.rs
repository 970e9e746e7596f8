//! The audit log: one JSON object a line, each holding the hash of the line before.
//!
//! A record goes from [`Log`], the queue, to [`Writer`], which takes it in batches, to `chain`, which
//! appends to the file. The store has a [`Mirror`] of the lines that are not synced yet. [`Snapshot`]
//! reads the log back, and [`verify`] checks it. [`sign`] makes a checkpoint of it to keep elsewhere.

mod chain;
mod head;
mod intents;
mod lines;
pub(crate) mod log;
mod mirror;
mod note;
mod positions;
pub(crate) mod provider_call;
pub(crate) mod record;
mod segments;
mod signing;
mod tree;
mod verify;
mod writer;

pub use head::{Checkpoint, Head};
pub use log::Log;
pub use mirror::{Mirror, MirrorUpdate};
pub use note::{NoteError, SignedCheckpoint, Signer};
pub use positions::Positions;
pub use provider_call::{Intent, Loss, this_user};
pub use record::{Decision, Deleted, EVENTS, HookRef, HookStep, OUTCOMES, ToolRecord};
pub use segments::{Segment, Snapshot};
pub use signing::{SigningError, existing_signer, sign, signer_or_create};
pub use verify::{Fault, FaultKind, Report, Torn, verify, verify_signed};
pub use writer::{Role, Writer};
