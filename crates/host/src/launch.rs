//! All that a sidecar is started with: its command line, environment, sandbox and greeting.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

use turnhouse_gate::trust::{Grant, Network, Sandbox};
use turnhouse_home::{Home, paths::check_apart};
use turnhouse_process::{Program, find_program, installation, sandbox::Policy};
use turnhouse_protocol::extension::Initialize;

use crate::{
    Fault,
    config::{ConfigFiles, Sources, project_root},
    confine::{self, Subject},
    extension::Extension,
    manifest::{Manifest, Protocol},
    mcp,
};

pub(crate) const INHERITED: [&str; 5] = ["PATH", "HOME", "LANG", "TERM", "XDG_RUNTIME_DIR"];
pub(crate) const TRUSTED_ROOTS: [&str; 2] = ["SSL_CERT_FILE", "SSL_CERT_DIR"];
const THREADS: &str = "RAYON_NUM_THREADS";
const SYNAPS_VERSION: &str = "0.11.1";

/// What one process of an extension may use besides what every one of them may.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Folder {
    /// As its grant says.
    Workspace(PathBuf),
    /// For a bundled sidecar to read, with the files that its links lead to.
    Model(PathBuf),
    /// For a bundled sidecar to write.
    Cache(PathBuf),
}

pub struct Launch {
    pub program: Program,
    /// What `program` is held to; none if it is not confined.
    pub sandbox: Option<Sandbox>,
    pub(crate) protocol: Protocol,
    pub greeting: Initialize,
    pub(crate) secrets: Vec<String>,
}

impl Launch {
    /// Changes nothing, so it also tells whether an extension could start.
    pub fn prepare(
        extension: &Extension,
        granted: Option<(&Manifest, &Grant)>,
        folder: Option<&Folder>,
    ) -> Result<Self, Fault> {
        let Some((manifest, grant)) = granted else { return bundled(extension, folder) };
        let workspace = match folder {
            Some(Folder::Workspace(path)) => Some(path.as_path()),
            _ => None,
        };
        match &manifest.server {
            Some(server) => mcp::launch(extension, (server, manifest), grant, workspace),
            None => installed(extension, manifest, grant, workspace),
        }
    }
}

fn bundled(extension: &Extension, folder: Option<&Folder>) -> Result<Launch, Fault> {
    let Extension { id, context, .. } = extension;
    let (mut read, mut write) = (certificates(&context.home), Vec::new());
    let mut asked = Sandbox { network: Network::Any(true), ..Sandbox::default() };
    match folder {
        Some(Folder::Model(path)) => {
            let entries = fs::read_dir(path).into_iter().flatten().flatten();
            let links = entries.map(|entry| entry.path()).filter(|path| path.is_symlink());
            read.extend(links.filter(|link| link.is_file()).chain([path.clone()]));
            asked.read.extend([path.display().to_string()]);
            asked.network = Network::Any(false);
        }
        Some(Folder::Cache(path)) => {
            write.push(path.clone());
            asked.write.extend([path.display().to_string()]);
        }
        _ => {}
    }
    let allowed = |paths| allowed(&context.home, paths);
    let network = confine::network(&asked.network);
    let policy =
        Policy { read: allowed(read), write: allowed(write), network, ..Policy::default() };
    // These are our own code, so they run even where they cannot be confined.
    let policy = confine::checked(&context.home, id, policy).ok();
    let sandbox = policy.is_some().then_some(asked);
    let mut env = inherit(INHERITED.iter().chain(&TRUSTED_ROOTS));
    // Unless it is told, candle counts the cores again for every multiplication.
    let cores = || std::thread::available_parallelism().map_or(1, usize::from).to_string();
    env.push((THREADS.into(), env::var(THREADS).unwrap_or_else(|_| cores())));
    Ok(Launch {
        program: Program { env, sandbox: policy, ..own_sidecar(extension, id)? },
        sandbox,
        protocol: Protocol::V2,
        greeting: greeting(extension, Protocol::V2),
        secrets: Vec::new(),
    })
}

/// `turnhouse sidecar NAME` in the extension's data folder, as yet with no environment or sandbox.
pub(crate) fn own_sidecar(extension: &Extension, name: &str) -> Result<Program, Fault> {
    let Extension { id, context, .. } = extension;
    Ok(Program {
        path: turnhouse_process::own_executable()
            .map_err(|source| spawn_fault("turnhouse", source))?,
        name: Some("turnhouse".into()),
        args: vec!["sidecar".into(), name.into()],
        cwd: context.home.extension_data(id),
        env: Vec::new(),
        one_output: false,
        sandbox: None,
        scratch: turnhouse_process::new_scratch(&context.home.scratch()),
    })
}

pub(crate) fn certificates(home: &Home) -> Vec<PathBuf> {
    let lists = TRUSTED_ROOTS.iter().chain(&["NODE_EXTRA_CA_CERTS"]).filter_map(env::var_os);
    allowed(home, lists.flat_map(|paths| env::split_paths(&paths).collect::<Vec<_>>()).collect())
}

/// Those of the paths that a sandbox can be given.
fn allowed(home: &Home, paths: Vec<PathBuf>) -> Vec<PathBuf> {
    let (private, paths) = (home.private_paths(), paths.into_iter());
    let existing = paths.filter_map(|path| path.canonicalize().ok());
    existing.filter(|path| check_apart(path, &private).is_ok()).collect()
}

fn installed(
    extension: &Extension,
    manifest: &Manifest,
    grant: &Grant,
    workspace: Option<&Path>,
) -> Result<Launch, Fault> {
    let Extension { id, context, .. } = extension;
    let Manifest { command, protocol, .. } = manifest;
    let folder = context
        .home
        .extensions()
        .join(id)
        .canonicalize()
        .map_err(|source| spawn_fault(command, source))?;
    let path = find_program(command, &folder).ok_or_else(|| Fault::NoProgram(command.clone()))?;

    let sandbox = (!grant.no_sandbox).then(|| grant.access.sandbox.clone());
    let project = workspace.map(|workspace| project_root(workspace, &context.home.private_paths()));
    let policy = sandbox
        .as_ref()
        .map(|_| {
            // The daemon's PATH may find another interpreter than the user's did, and is not the
            // extension's to choose.
            let on_path = if command.contains('/') { "" } else { command };
            let mut also_read = Vec::from_iter(installation(on_path, &[], &folder));
            also_read.extend(project.filter(|_| grant.access.project).map(Path::to_owned));
            confine::policy(
                &context.home,
                Subject { id, folder: Some(&folder), workspace, also_read },
                grant,
            )
        })
        .transpose();
    let policy = policy.map_err(|source| Fault::Unconfinable { id: id.clone(), source })?;

    let settings = context.settings.load();
    let keys_of_others = settings.plugins.iter().filter(|(plugin, _)| *plugin != id);
    if let Some(name) = keys_of_others
        .flat_map(|(_, other)| &other.key_variables)
        .find(|name| manifest.access.secrets.contains(*name))
    {
        return Err(Fault::ForeignKey(name.clone()));
    }
    let mut greeting = greeting(extension, *protocol);
    let (env, files) = (&extension.environment(grant), &ConfigFiles::of(&context.home, id));
    greeting.config = Sources {
        id,
        env,
        files,
        table: &greeting.config,
        project: project.unwrap_or(&greeting.data_dir),
    }
    .resolve(manifest)?;
    greeting.plugin_root = Some(folder.clone());
    let secret_keys = manifest.config.iter().filter(|declared| declared.secret_env.is_some());
    let secrets = secret_keys
        .filter_map(|declared| greeting.config.get(&declared.key)?.as_str())
        .map(str::to_owned)
        .collect();

    let mut env = inherit(&INHERITED);
    // `__pycache__` is outside the digest, so Python must not load code from it.
    env.push((
        "PYTHONPYCACHEPREFIX".into(),
        greeting.data_dir.join("pycache").display().to_string(),
    ));
    let args = manifest.args.iter().map(|arg| argument(arg, &folder, *protocol)).collect();
    let program = Program {
        path,
        name: None,
        args,
        cwd: folder,
        env,
        one_output: false,
        sandbox: policy,
        scratch: turnhouse_process::new_scratch(&context.home.scratch()),
    };
    Ok(Launch { program, sandbox, protocol: *protocol, greeting, secrets })
}

/// Synaps makes an argument absolute if it names something in the extension's folder.
fn argument(arg: &str, folder: &Path, protocol: Protocol) -> String {
    let named = folder
        .join(arg)
        .canonicalize()
        .ok()
        .filter(|path| protocol == Protocol::V1 && !arg.is_empty() && path.starts_with(folder));
    named
        .and_then(|path| path.into_os_string().into_string().ok())
        .unwrap_or_else(|| arg.to_owned())
}

pub(crate) fn greeting(
    Extension { id, context, .. }: &Extension,
    protocol: Protocol,
) -> Initialize {
    let settings = context.settings.load().plugins.get(id).cloned().unwrap_or_default();
    let mut greeting = Initialize::default();
    greeting.synaps_version = SYNAPS_VERSION.into();
    greeting.extension_protocol_version = protocol as u32;
    greeting.host.name = "turnhouse".into();
    greeting.host.version = env!("CARGO_PKG_VERSION").into();
    greeting.host.max_frame_bytes = Some(context.settings.load().max_frame_bytes);
    greeting.plugin_id.clone_from(id);
    greeting.data_dir = context.home.extension_data(id);
    greeting.config = settings.config;
    greeting.endpoints = settings.endpoints;
    greeting
}

pub(crate) fn inherit<'a>(names: impl IntoIterator<Item = &'a &'a str>) -> Vec<(String, String)> {
    names.into_iter().filter_map(|name| Some((name.to_string(), env::var(name).ok()?))).collect()
}

pub(crate) fn spawn_fault(command: &str, source: io::Error) -> Fault {
    Fault::Spawn { command: command.to_owned(), source: source.into() }
}
