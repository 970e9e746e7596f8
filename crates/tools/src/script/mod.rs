//! What runs the `code` tool's JavaScript, whose only reach is the tools that it is given.
//!
//! Each script has a sandboxed process of its own, so that neither a busy loop nor a fault in the
//! JavaScript engine can touch the daemon. `process` is the daemon's side, and `runner` the other.

mod places;
mod process;
mod runner;
pub(crate) mod signatures;
mod wire;

pub use places::ScriptPlaces;
pub(crate) use process::{Log, Responder, ScriptProcess};
pub use runner::serve;
pub use wire::{COMMAND, ScriptLimits};
pub(crate) use wire::{Script, ScriptCall};
