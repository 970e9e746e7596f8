//! What the user sees and types: a turn as it runs, questions, tables and the prompt's input.
//!
//! Results go to stdout and all else to stderr, so that a pipe gets only what it asked for. Nothing
//! here knows which command is running.

pub(crate) mod approver;
mod keyboard;
mod progress;
pub(crate) mod prompt;
pub(crate) mod terminal;
pub(crate) mod timeline;
pub(crate) mod transcript;
