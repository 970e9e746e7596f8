//! Launching a sidecar that is linked into the binary.

use std::{env, fs};

use turnhouse_gate::trust::{Network, Sandbox};
use turnhouse_process::{Program, sandbox::Policy};

use super::{
    confine,
    instance::Folder,
    invocation::{
        INHERITED, Invocation, TRUSTED_ROOTS, certificates, grantable, greeting, inherit,
        own_sidecar,
    },
};
use crate::{error::Fault, extension::Extension, synaps::Protocol};

const THREADS: &str = "RAYON_NUM_THREADS";

/// A bundled sidecar has no grant to name its sandbox, so this returns that too.
pub(super) fn prepare(
    extension: &Extension,
    folder: Option<&Folder>,
) -> Result<(Invocation, Option<Sandbox>), Fault> {
    let home = &extension.context.home;
    let mut read = certificates(home);
    let mut write = Vec::new();
    let mut sandbox = Sandbox { network: Network::Any(true), ..Sandbox::default() };
    match folder {
        Some(Folder::Model(path)) => {
            let entries = fs::read_dir(path).into_iter().flatten().flatten();
            let links = entries.map(|entry| entry.path()).filter(|path| path.is_symlink());
            read.extend(links.filter(|link| link.is_file()));
            read.push(path.clone());
            sandbox.read.insert(path.display().to_string());
            sandbox.network = Network::Any(false);
        }
        Some(Folder::Cache(path)) => {
            write.push(path.clone());
            sandbox.write.insert(path.display().to_string());
        }
        Some(Folder::Workspace(_)) | None => {}
    }
    let policy = Policy {
        read: grantable(home, read),
        write: grantable(home, write),
        network: confine::network(&sandbox.network, false, false),
        ..Policy::default()
    };
    // These are our own code, so they run even where they cannot be confined.
    let policy = confine::checked(home, &extension.id, policy).ok();
    let sandbox = policy.is_some().then_some(sandbox);

    let mut env = inherit(INHERITED.iter().chain(&TRUSTED_ROOTS));
    // The cores are counted here, since the sandbox may hide a cgroup's limit on them.
    let cores = || std::thread::available_parallelism().map_or(1, usize::from).to_string();
    env.push((THREADS.into(), env::var(THREADS).unwrap_or_else(|_| cores())));

    let invocation = Invocation {
        program: Program {
            env,
            sandbox: policy,
            ..own_sidecar(home, &extension.id, &extension.id)
        },
        greeting: greeting(extension, Protocol::V2),
        secrets: Vec::new(),
        urls: Vec::new(),
    };
    Ok((invocation, sandbox))
}
