//! What one process of an extension is started for.

use std::path::PathBuf;

use turnhouse_protocol::api::Environment;

/// What sets one of an extension's processes apart from its others.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Instance {
    pub(crate) folder: Option<Folder>,
    /// The secrets that its clients have brought. A client with others, or with none, gets another process.
    pub(crate) brought: Environment,
}

impl Instance {
    pub(super) fn workspace(&self) -> Option<&std::path::Path> {
        match &self.folder {
            Some(Folder::Workspace(path)) => Some(path),
            _ => None,
        }
    }
}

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
