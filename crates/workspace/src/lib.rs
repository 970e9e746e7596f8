//! A session's folder, on this machine or on a node: its files, and the commands that run in it.
//!
//! [`Workspace`] performs an [`Operation`], and only with a permit for its target. The crate knows
//! nothing of models, or of the tools that ask for these operations.

mod call;
mod clock;
mod commands;
mod error;
mod files;
mod folder;
pub mod helper;
mod local;
pub mod operation;
pub mod pdf;
mod query;
pub mod remote;
mod repository;
pub mod session;
mod settings;
mod spill;
mod triggers;
mod undo;
mod workspace;

pub use call::{CallIds, CallLimits, Consent, NOTICES, Ran, Target, timed_out};
pub use clock::Clock;
pub use commands::{CHANGED_TRIGGERS, has_a_login, registry_hosts, registry_variables};
pub use error::OperationError;
pub use files::attachment_type;
pub use operation::{Operation, OperationKind};
pub use query::{Instructions, Preview, QueryError};
pub use repository::{GitState, repository_top};
pub use settings::{Remote, Restrictions, SecretFiles, ShellSettings, WorkspaceSettings};
pub use turnhouse_undo::{Author, Undo, UndoLimits};
pub use undo::{Reported, Watching};
pub use workspace::{Ready, Workspace};
