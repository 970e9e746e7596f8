//! Runs a turn: asks the model, runs the tools that it calls, and records both, until it is done.
//!
//! The modules are in three layers, and each imports only from those beneath it:
//!
//! 1. `turn` is the loop. Start reading there.
//! 2. The loop's parts, each with its own state: `context` makes each request fit, `dispatch` runs
//!    tool calls, and both use `model` to call a model.
//! 3. What the parts share: [`RunningTurn`] with its recorder, meter, stop and briefing, and the traits through
//!    which the engine sees the world: [`Journal`], [`Providers`] and [`tool::Tool`].
//!
//! The engine knows no tool by name, except that rules for `read` also cover instructions. It knows nothing of sockets or SQL.

mod asking;
mod briefing;
mod budget;
mod context;
mod dispatch;
mod documents;
mod engine;
mod halt;
mod history;
mod ids;
mod journal;
mod lease;
mod ledger;
mod lineage;
mod lone;
mod meter;
mod model;
mod recorder;
mod requester;
mod rules;
mod running;
pub mod schema;
mod size;
mod spec;
mod stop;
pub mod tool;
mod turn;

#[cfg(test)]
mod tests;

pub use asking::ask_user;
pub use budget::TurnBudget;
pub use dispatch::{Breaker, Health, ToolConfig};
pub use engine::Engine;
pub use halt::Halt;
pub use history::History;
pub use ids::{CallId, SessionId, TurnId};
pub use journal::{ApprovalAnswer, Journal};
pub use lease::Lease;
pub use ledger::{Closing, Ledger};
pub use lineage::{Family, Lineage};
pub use lone::LoneCall;
pub use model::{ModelCaller, Providers};
pub use recorder::Recorder;
pub use requester::Requester;
pub use rules::{InvalidRule, Rule, Rules, Ruling};
pub use running::RunningTurn;
pub use size::json_bytes;
pub use spec::{Model, TurnSpec};
pub use stop::Stop;
pub use turn::{Procedure, Task};
pub use turnhouse_telemetry::Parent as TraceParent;
