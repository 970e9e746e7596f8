//! What the user sees and types: a turn as it runs, questions, tables and the prompt's input.
//!
//! Results go to stdout and all else to stderr, so that a pipe gets only what it asked for. Nothing
//! here knows which command is running.

mod calls;
pub(crate) mod changes;
mod children;
mod form;
pub(crate) mod keyboard;
mod markdown;
pub(crate) mod mentions;
mod progress;
pub(crate) mod prompt;
pub(crate) mod question;
mod reply;
mod screen;
pub(crate) mod terminal;
pub(crate) mod timeline;
pub(crate) mod transcript;
pub(crate) mod watcher;
