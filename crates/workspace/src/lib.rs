//! A session's folder, on this machine or on a node: its files, and the commands that run in it.
//!
//! [`Workspace`] performs an [`Operation`], and only with a permit for its target. The crate knows
//! nothing of models, or of the tools that ask for these operations.

mod call;
mod commands;
mod error;
mod files;
mod folder;
pub mod helper;
mod local;
pub mod operation;
pub mod pdf;
pub mod remote;
mod settings;
mod spill;
mod workspace;

pub use call::{Ran, Target, Terms, timed_out};
pub use error::OperationError;
pub use files::attachment_type;
pub use operation::{Operation, OperationKind};
pub use settings::{Remote, Restrictions, SecretFiles, ShellSettings, WorkspaceSettings};
pub use workspace::{Ready, Workspace};
