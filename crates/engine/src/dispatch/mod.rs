//! The one path of every tool call. `dispatcher` runs a round's calls, and `pipeline` has the steps
//! that each takes, in order.

mod admission;
mod always;
mod approval;
mod asking;
mod call;
mod config;
mod dispatcher;
mod execute;
mod health;
mod nested;
mod output;
mod pipeline;
mod reflection;
mod schedule;
mod seen;

pub(crate) use self::{call::DispatchParts, dispatcher::Dispatcher, seen::Requested};
pub use self::{
    config::ToolConfig,
    health::{Breaker, Health},
};
