//! The requests that the host sends to sidecars.
//!
//! Each goes through a `slot`, which bounds how many run at once and cancels one that is dropped.
//!
//! - `models` finds a model's `route`, and `provider` calls it.
//! - `tools` gathers a `tool_list`, and `tool_call` calls one of them.
//! - `commands` runs a command for the user.

mod cache;
pub(crate) mod commands;
pub(crate) mod destination;
pub(crate) mod models;
pub(crate) mod provider;
pub(crate) mod reply;
pub(crate) mod route;
pub(crate) mod slot;
mod stop_reason;
pub(crate) mod stream;
#[cfg(test)]
mod tests;
pub(crate) mod tool_call;
pub(crate) mod tool_list;
pub(crate) mod tools;
