//! The command line and environment that a sidecar starts with.

use std::{env, ffi::OsString, io, path::Path};

use turnhouse_process::Program;

use crate::manifest::Manifest;

const INHERITED: [&str; 4] = ["PATH", "HOME", "LANG", "TERM"];
const TRUSTED_ROOTS: [&str; 2] = ["SSL_CERT_FILE", "SSL_CERT_DIR"];

pub(crate) fn bundled(id: &str, data_dir: &Path) -> io::Result<Program> {
    Ok(Program {
        path: turnhouse_process::own_executable()?,
        name: Some("turnhouse".into()),
        args: vec!["sidecar".into(), id.into()],
        cwd: data_dir.to_owned(),
        env: inherit(INHERITED.iter().chain(&TRUSTED_ROOTS)),
    })
}

pub(crate) fn extension(manifest: &Manifest, folder: &Path, data_dir: &Path) -> Program {
    let command = &manifest.command;
    let mut env = inherit(&INHERITED);
    // `__pycache__` is outside the digest, so Python must not load code from it.
    env.push(("PYTHONPYCACHEPREFIX".into(), data_dir.join("pycache").into()));
    Program {
        path: if command.contains('/') { folder.join(command) } else { command.into() },
        name: None,
        args: manifest.args.iter().map(OsString::from).collect(),
        cwd: folder.to_owned(),
        env,
    }
}

fn inherit<'a>(names: impl IntoIterator<Item = &'a &'a str>) -> Vec<(OsString, OsString)> {
    names.into_iter().filter_map(|name| Some((name.into(), env::var_os(name)?))).collect()
}
