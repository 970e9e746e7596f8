//! From a grant to a sandbox policy.
//!
//! An extension may be able to put a link where one of its paths was. So each path is resolved when
//! the user agrees to it, and must still lead there at every start.

use std::path::{Path, PathBuf};

use turnhouse_gate::trust::{Grant, Network, WorkspaceAccess};
use turnhouse_home::{
    Home,
    paths::{check_apart, expand},
};
use turnhouse_process::{
    installation,
    sandbox::{self, Policy, SYSTEM_FOLDERS},
};

use crate::discovery::manifest::Manifest;
pub use crate::error::ConfineError;

/// Notes in a new grant where its paths lead now. `folder` is the extension's, and canonical.
pub fn resolve(grant: &mut Grant, manifest: &Manifest, folder: &Path) {
    let sandbox = &grant.access.sandbox;
    let paths = sandbox.read.iter().chain(&sandbox.write);
    grant.resolved =
        paths.filter_map(|path| Some((path.clone(), expand(path)?.canonicalize().ok()?))).collect();
    // A hook's script may start an interpreter that its command line does not show.
    let programs = manifest
        .programs()
        .into_iter()
        .chain(manifest.contents.hooks.first().map(|_| Default::default()));
    grant.programs =
        programs.flat_map(|(command, args)| installation(&command, &args, folder)).collect();
    grant.programs.retain(|path| !SYSTEM_FOLDERS.iter().any(|system| path.starts_with(system)));
}

/// The extension that a policy is for.
pub struct Subject<'a> {
    pub id: &'a str,
    /// Its own folder. An MCP server has none.
    pub folder: Option<&'a Path>,
    pub workspace: Option<&'a Path>,
    /// Paths that it may read beyond its grant, chosen by the daemon and not by the extension.
    pub also_read: Vec<PathBuf>,
}

/// The policy that enforces `grant`. It fails if a path leads elsewhere than it did at the grant,
/// or into Turnhouse's own folders.
pub fn policy(home: &Home, subject: Subject<'_>, grant: &Grant) -> Result<Policy, ConfineError> {
    let asked = &grant.access.sandbox;
    let private = home.private_paths();
    let pinned = |written: &String| {
        let path = expand(written).ok_or_else(|| ConfineError::Moved(written.clone()))?;
        check_apart(&path, &private)?;
        let agreed = grant.resolved.get(written).cloned().unwrap_or_else(|| path.clone());
        if path.canonicalize().is_ok_and(|now| now != agreed) {
            Err(ConfineError::Moved(written.clone()))
        } else {
            Ok(agreed)
        }
    };
    let mut read = asked.read.iter().map(pinned).collect::<Result<Vec<_>, _>>()?;
    let mut write = asked.write.iter().map(pinned).collect::<Result<Vec<_>, _>>()?;
    match asked.workspace {
        Some(WorkspaceAccess::Read) => read.extend(subject.workspace.map(Path::to_owned)),
        Some(WorkspaceAccess::Write) => write.extend(subject.workspace.map(Path::to_owned)),
        None => {}
    }
    read.extend(grant.programs.iter().cloned().chain(subject.also_read));
    // Its own folder is inside Turnhouse's, unless it is a link to somewhere else.
    if let Some(folder) = subject.folder
        && folder.parent() != home.extensions().canonicalize().ok().as_deref()
        && folder.ancestors().nth(2) != home.versions().canonicalize().ok().as_deref()
    {
        check_apart(folder, &private)?;
    }
    let mut policy = checked(
        home,
        subject.id,
        Policy {
            read,
            write,
            network: network(&asked.network, grant.access.key_relay, grant.proxy_only),
            ..Policy::default()
        },
    )?;
    policy.read.extend(subject.folder.map(Path::to_owned));
    Ok(policy)
}

/// The policy with the extension's data folder added, if it can be enforced and keeps Turnhouse's
/// own files out of reach.
pub(super) fn checked(home: &Home, id: &str, mut policy: Policy) -> Result<Policy, ConfineError> {
    sandbox::check(&policy.network)?;
    let system = SYSTEM_FOLDERS.map(PathBuf::from);
    let private = home.private_paths();
    policy
        .read
        .iter()
        .chain(&policy.write)
        .chain(&system)
        .try_for_each(|root| check_apart(root, &private))?;
    policy.own.extend(home.extension_data(id).canonicalize());
    Ok(policy)
}

/// A grant's network access, in the sandbox's terms.
pub(super) fn network(
    asked: &Network,
    has_key_relay: bool,
    is_proxy_only: bool,
) -> sandbox::Network {
    match (asked, asked.only_ports()) {
        _ if is_proxy_only && !asked.is_none() => sandbox::Network::Brokered(None),
        (Network::Any(true), _) => sandbox::Network::Any,
        _ if has_key_relay => sandbox::Network::Brokered(None),
        (_, Some(ports)) => sandbox::Network::Ports(ports),
        _ if asked.is_none() => sandbox::Network::None,
        _ => sandbox::Network::Brokered(None),
    }
}
