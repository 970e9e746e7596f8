//! One module for each command, with its arguments and its `run`.
//!
//! To add a command, write its module, then give it a variant of `Command` and an arm of `dispatch`
//! in `main.rs`. A doc comment on an argument is its help text.

pub(crate) mod acp;
pub(crate) mod audit;
pub(crate) mod backup;
pub(crate) mod budget;
pub(crate) mod chat;
pub(crate) mod completions;
pub(crate) mod console;
pub(crate) mod daemon;
pub(crate) mod doctor;
pub(crate) mod ext;
pub(crate) mod gateway;
pub(crate) mod job;
pub(crate) mod key;
pub(crate) mod logs;
pub(crate) mod mcp;
pub(crate) mod memory;
pub(crate) mod models;
pub(crate) mod node;
pub(crate) mod policy;
pub(crate) mod run;
pub(crate) mod schema;
pub(crate) mod service;
pub(crate) mod session;
pub(crate) mod task;
pub(crate) mod team;
pub(crate) mod tools;
pub(crate) mod trust;
pub(crate) mod worker;
pub(crate) mod workflow;

// What several commands share.
mod follow;
pub(crate) mod grant;
pub(crate) mod parts;
mod plan;
mod resume;
pub(crate) mod turn;
