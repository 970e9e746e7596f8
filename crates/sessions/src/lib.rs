//! Sessions, and the turns that run in them.
//!
//! A session is always in the store. While anything uses it, it also has a task, which owns its log,
//! history, queue and approvals, and handles one message at a time. From the top:
//!
//! - `turn` takes a turn from its request to its one ending, and starts child agents' turns.
//! - [`Sessions`] creates, reads, forks and deletes sessions, and `retention` deletes old ones.
//! - `undo` lists and rewinds a session's changes, and `timeline` says which of its turns are still in effect.
//! - `session` is one session's task, and the handle through which all of those reach it.
//! - `relay` carries a session's events to its subscribers, and `activity` tells of all sessions at once.
//!
//! The crate knows nothing of JSON-RPC, or of how the config is written.

mod activity;
mod config;
mod deletion;
mod end_hooks;
mod environments;
mod error;
mod relay;
mod retention;
mod seed;
mod session;
mod sessions;
mod spending;
mod timeline;
mod turn;
mod undo;

pub use activity::ActivityFeed;
pub use config::{Retention, SessionConfig, SessionLimits};
pub use deletion::Deletion;
pub use environments::size as environment_size;
pub use error::{InvalidPrompt, SessionError};
pub use relay::{LiveFeed, Subscriber};
pub use retention::keep_pruning;
pub use session::{Approver, Queued, Role, Subscription};
pub use sessions::{NewSession, PAGE_SESSIONS, Sessions};
pub use turn::{ChildSessions, TurnRequest, Turns, Work};
pub use undo::Rewinding;

/// How much of a session's log is read from the store at once.
const PAGE_BYTES: usize = 1024 * 1024;
