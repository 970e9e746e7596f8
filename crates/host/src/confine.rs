//! From a grant to a sandbox policy.

use std::{
    env,
    path::{Component, Path, PathBuf},
};

use turnhouse_gate::trust::{Network, Sandbox, WorkspaceAccess};
use turnhouse_home::Home;
use turnhouse_process::sandbox::{self, Policy, SYSTEM_FOLDERS, Unenforceable};

#[derive(Clone, Debug, thiserror::Error)]
pub enum ConfineError {
    #[error(transparent)]
    Unenforceable(#[from] Unenforceable),
    #[error(
        "{} overlaps Turnhouse's own {}, and a sandbox cannot leave part of a folder out",
        root.display(),
        private.display()
    )]
    Overlap { root: PathBuf, private: PathBuf },
}

/// What a sidecar has without asking.
pub struct Own<'a> {
    pub id: &'a str,
    /// Its folder and its interpreter's installation.
    pub program_files: Vec<PathBuf>,
}

pub fn policy(
    home: &Home,
    own: Own<'_>,
    asked: &Sandbox,
    workspace: Option<&Path>,
) -> Result<Policy, ConfineError> {
    let network = match &asked.network {
        network if network.is_none() => sandbox::Network::None,
        Network::Ports(ports) => sandbox::Network::Ports(ports.iter().copied().collect()),
        Network::Any(_) => sandbox::Network::Any,
    };
    sandbox::check(&network)?;

    let mut read: Vec<_> = asked.read.iter().filter_map(|path| expand(path)).collect();
    let mut write: Vec<_> = asked.write.iter().filter_map(|path| expand(path)).collect();
    match asked.workspace {
        Some(WorkspaceAccess::Read) => read.extend(workspace.map(Path::to_owned)),
        Some(WorkspaceAccess::Write) => write.extend(workspace.map(Path::to_owned)),
        None => {}
    }
    // Under a folder that the sidecar can write, it could swap a path for a link to anywhere.
    let writable = write.clone();
    let is_covered =
        |path: &PathBuf| writable.iter().any(|root| path != root && path.starts_with(root));
    read.retain(|path| !is_covered(path));
    write.retain(|path| !is_covered(path));

    // Its own folder is inside Turnhouse's, unless it is a link to somewhere else.
    let extensions = home.extensions().canonicalize().ok();
    let program_files =
        own.program_files.iter().filter(|path| path.parent() != extensions.as_deref());
    let system = SYSTEM_FOLDERS.map(PathBuf::from);
    let private = home.private_paths();
    let roots = read.iter().chain(&write).chain(program_files).chain(&system);
    for root in roots {
        // The way to a root counts too: in its data folder, a sidecar could put a link on it.
        let way: Vec<_> = root.ancestors().filter_map(|part| part.canonicalize().ok()).collect();
        let contains =
            |private: &Path| root.canonicalize().is_ok_and(|root| private.starts_with(root));
        let overlaps = |private: &&PathBuf| {
            contains(private) || way.iter().any(|part| part.starts_with(private))
        };
        if let Some(private) = private.iter().find(overlaps) {
            return Err(ConfineError::Overlap { root: root.clone(), private: private.clone() });
        }
    }
    read.extend(own.program_files);
    Ok(Policy { read, write, own: vec![home.extension_data(own.id)], network })
}

/// A grant's path, with `~` as the user's home. None if it is not absolute, or hides where it leads.
pub fn expand(path: &str) -> Option<PathBuf> {
    let path = Path::new(path);
    let expanded = match path.strip_prefix("~") {
        Ok(rest) => env::home_dir()?.join(rest).components().collect(),
        Err(_) => path.to_owned(),
    };
    (expanded.is_absolute() && !path.components().any(|part| part == Component::ParentDir))
        .then_some(expanded)
}
