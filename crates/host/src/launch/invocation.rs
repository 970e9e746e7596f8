//! What the three kinds of launch have in common.

use std::{
    env,
    path::{Path, PathBuf},
};

use turnhouse_home::{Home, paths::check_apart};
use turnhouse_process::{Program, installation};
use turnhouse_protocol::extension::Initialize;

use crate::{
    extension::Extension,
    synaps::{Protocol, SYNAPS_VERSION},
};

/// The daemon's variables that every sidecar gets.
pub(super) const INHERITED: [&str; 5] = ["PATH", "HOME", "LANG", "TERM", "XDG_RUNTIME_DIR"];
/// The variables that say where the machine's root certificates are.
pub(crate) const TRUSTED_ROOTS: [&str; 2] = ["SSL_CERT_FILE", "SSL_CERT_DIR"];

/// The part of a launch that depends on the kind of extension.
pub(super) struct Invocation {
    pub(super) program: Program,
    pub(super) greeting: Initialize,
    pub(super) secrets: Vec<String>,
    pub(super) urls: Vec<String>,
}

/// The installation of the interpreter that `command` finds on the daemon's PATH, which may be
/// another than the user's PATH found at the grant. A command that is a path gets none, since the
/// extension could choose where that leads.
pub(super) fn interpreter_paths(command: &str, folder: &Path) -> Vec<PathBuf> {
    let on_path = if command.contains('/') { "" } else { command };
    Vec::from_iter(installation(on_path, &[], folder))
}

/// `turnhouse sidecar NAME` in the extension's data folder, as yet with no environment or sandbox.
pub(crate) fn own_sidecar(home: &Home, id: &str, name: &str) -> Program {
    Program {
        path: turnhouse_process::own_executable(),
        name: Some("turnhouse".into()),
        args: vec!["sidecar".into(), name.into()],
        cwd: home.extension_data(id),
        scratch: turnhouse_process::new_scratch(&home.scratch()),
        ..Program::default()
    }
}

/// The root certificates that the daemon's variables name, for a sandbox to read.
pub fn certificates(home: &Home) -> Vec<PathBuf> {
    let lists = TRUSTED_ROOTS.iter().chain(&["NODE_EXTRA_CA_CERTS"]).filter_map(env::var_os);
    grantable(home, lists.flat_map(|paths| env::split_paths(&paths).collect::<Vec<_>>()).collect())
}

/// Those of `paths` that exist and lie apart from Turnhouse's own folders, made canonical.
pub(super) fn grantable(home: &Home, paths: Vec<PathBuf>) -> Vec<PathBuf> {
    let private = home.private_paths();
    let existing = paths.into_iter().filter_map(|path| path.canonicalize().ok());
    existing.filter(|path| check_apart(path, &private).is_ok()).collect()
}

/// The params of `initialize`, with the config as config.toml has it.
pub(super) fn greeting(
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

/// Those of these variables that the daemon has, with their values.
pub(crate) fn inherit<'a>(names: impl IntoIterator<Item = &'a &'a str>) -> Vec<(String, String)> {
    names.into_iter().filter_map(|name| Some((name.to_string(), env::var(name).ok()?))).collect()
}
