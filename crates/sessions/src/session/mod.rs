//! One open session: a task that owns its state, and the handle that sends it messages.
//!
//! To give a session something new to own, add a field to `task`, a variant to `message`, and a
//! method to `handle`.

mod approvals;
mod handle;
mod history;
mod log;
mod message;
mod open;
mod queue;
mod task;
mod tool_requests;

pub use approvals::{Approver, Role};
pub(crate) use handle::Session;
pub use handle::Subscription;
pub(crate) use log::stamped;
pub use message::Queued;
pub(crate) use message::{Finished, NewTurn};
pub(crate) use open::OpenSessions;
