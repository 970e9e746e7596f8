//! Every tool that a model can call, and the [`Registry`] that lists them for a turn.
//!
//! - `built_in` has Turnhouse's own, each as one type in one file. To add one, start there.
//! - `sidecar` is an extension's tool.
//! - `client` is a tool that the session's client runs.
//! - `script` runs the JavaScript of the `code` tool.
//! - `skills` gathers what the `skill` tool chooses from.
//!
//! Tools of every kind implement the engine's `Tool`, so the dispatcher treats them alike.

mod built_in;
mod client;
mod definition;
mod registry;
pub mod script;
mod sidecar;
mod skills;

pub use built_in::{is_built_in, misspelt, subject_of, takes_a_path};
pub use definition::ToolServices;
pub use registry::Registry;
