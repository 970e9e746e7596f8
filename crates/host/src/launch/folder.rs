//! The folder that a process is started for.

use std::path::PathBuf;

/// A folder that one process may use, beyond what all of its extension's processes may. A sandbox
/// cannot be widened, so each folder gets a process of its own.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Folder {
    /// A session's workspace, with the access that the grant gives.
    Workspace(PathBuf),
    /// For a bundled sidecar to read, with the files that its links lead to.
    Model(PathBuf),
    /// For a bundled sidecar to write.
    Cache(PathBuf),
}
