//! What a command may read and write.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
};

use turnhouse_gate::trust;
use turnhouse_home::{paths::check_apart, text};
use turnhouse_process::sandbox::{self, Network, Policy, SYSTEM_FOLDERS};

use super::scratch::Scratch;
use crate::{
    error::OperationError,
    repository::{self, Repository},
    session::Granted,
    settings::WorkspaceSettings,
};

/// Under the user's home. Files that hold tokens, such as `.npmrc`, are not among these.
const TOOLCHAINS: [&str; 19] = [
    ".pyenv",
    ".nvm",
    ".volta",
    ".bun",
    ".deno",
    ".asdf",
    ".rbenv",
    ".sdkman",
    ".m2/repository",
    "go",
    ".local/bin",
    ".local/lib",
    ".local/share/uv/python",
    ".local/share/uv/tools",
    ".local/share/pipx",
    ".local/share/mise",
    ".local/share/pnpm",
    ".python-version",
    ".tool-versions",
];
const PACKAGE_CACHES: [&str; 2] = [".npm", "go/pkg/mod"];
const IN_CARGO_HOME: [&str; 3] = ["bin", "config", "config.toml"];
const CARGO_CACHES: [&str; 5] =
    ["registry", "git", ".package-cache", ".package-cache-mutate", ".global-cache"];
/// Variables that name something that a toolchain reads.
const NAMED_BY: [&str; 8] = [
    "PYENV_ROOT",
    "NVM_DIR",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "JAVA_HOME",
    "GOROOT",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];
const GIT_SETTINGS_WITH_PATHS: [&str; 5] =
    ["path", "excludesfile", "attributesfile", "templatedir", "hookspath"];

pub(super) fn for_command(
    settings: &WorkspaceSettings,
    env: &BTreeMap<String, String>,
    scratch: &Scratch,
    granted: &Granted,
) -> Result<Policy, OperationError> {
    let WorkspaceSettings { root, added, shell, private, .. } = settings;
    let network = match (&shell.network, shell.network.only_ports()) {
        (trust::Network::Any(true), _) if !shell.proxy_only => Network::Any,
        (_, Some(ports)) if !shell.proxy_only => Network::Ports(ports),
        _ => Network::Brokered(Some(scratch.localhost())),
    };
    sandbox::check(&network)?;
    let system = SYSTEM_FOLDERS.map(PathBuf::from);
    [root]
        .into_iter()
        .chain(added)
        .chain(&shell.read)
        .chain(&shell.write)
        .chain(&system)
        .try_for_each(|path| check_apart(path, private))?;

    let variable = |name: &str| env.get(name).map(PathBuf::from);
    let home = variable("HOME").unwrap_or_default();
    let cargo = variable("CARGO_HOME").unwrap_or_else(|| home.join(".cargo"));
    let mut caches: Vec<_> = PACKAGE_CACHES
        .iter()
        .map(|path| home.join(path))
        .chain(CARGO_CACHES.map(|path| cargo.join(path)))
        .collect();
    let mut read: Vec<_> = TOOLCHAINS
        .iter()
        .map(|path| home.join(path))
        .chain(IN_CARGO_HOME.map(|path| cargo.join(path)))
        .collect();
    read.push(variable("RUSTUP_HOME").unwrap_or_else(|| home.join(".rustup")));
    read.extend(NAMED_BY.into_iter().filter_map(variable));
    for folder in env.get("PATH").into_iter().flat_map(env::split_paths) {
        read.extend(turnhouse_process::beside(&folder));
        read.push(folder);
    }
    let repository = Repository::around(settings);
    let writable = [root]
        .into_iter()
        .chain(added)
        .chain(&shell.write)
        .chain(repository.iter().map(|it| &it.git_dir));
    let writable = Vec::from_iter(writable.filter_map(|path| path.canonicalize().ok()));
    let is_planted = |path: &Path| is_planted(path, &writable);
    read.extend(git_files(
        &home,
        variable("XDG_CONFIG_HOME"),
        variable("GIT_CONFIG_GLOBAL"),
        &is_planted,
    ));
    let is_sound = |path: &PathBuf| {
        let holds_home = || path.canonicalize().is_ok_and(|path| home.starts_with(path));
        path.is_absolute()
            && path.exists()
            && !is_planted(path)
            && !holds_home()
            && check_apart(path, private).is_ok()
    };
    let is_wanting = |real: PathBuf| !system.iter().any(|folder| real.starts_with(folder));
    read.retain(|path| {
        path.exists() && path.canonicalize().is_ok_and(is_wanting) && is_sound(path)
    });
    caches.retain(is_sound);
    read.extend(shell.read.iter().filter(|path| !is_planted(path)).cloned());

    let mut write: Vec<_> =
        shell.write.iter().filter(|path| !path.parent().is_some_and(is_planted)).cloned().collect();
    // With no network there is nothing to add to a cache, and so no reason to risk its poisoning.
    if shell.network.is_none() && !granted.has_hosts { &mut read } else { &mut write }
        .extend(caches);
    read.push(scratch.config());
    write.extend(granted.devices.clone());
    let canonical =
        |paths: Vec<PathBuf>| Vec::from_iter(paths.iter().flat_map(|path| path.canonicalize()));
    let mut skills =
        canonical(settings.skill_folders.iter().filter(|it| !is_planted(it)).cloned().collect());
    skills.retain(|folder| !private.iter().chain([&home]).any(|it| it.starts_with(folder)));
    // Synaps keeps a plugin's keys in that file.
    let hidden =
        skills.iter().map(|folder| folder.join("config")).filter(|it| it.is_file()).collect();
    // These and the added folders were canonical when they were checked. A running command may have
    // put a link in the place of one since, so they are not resolved again.
    let (top, git_dir) = repository.map(|it| (it.top, it.git_dir)).unzip();
    Ok(Policy {
        read: canonical(read).into_iter().chain(top).chain(skills).collect(),
        hidden,
        write: canonical(write).into_iter().chain(git_dir).chain(added.clone()).collect(),
        own: [vec![root.clone()], canonical(vec![scratch.tmp()])].concat(),
        network,
        terminals: true,
        shared_memory: Some(scratch.shared_memory()),
        ..Policy::default()
    })
}

/// It reads all that the usual one reaches, but for the secrets. It writes only its own `$TMPDIR`.
pub(super) fn read_only(usual: Policy, secrets: &[PathBuf]) -> Policy {
    Policy {
        read: [usual.read, usual.write, usual.own].concat(),
        hidden: [&usual.hidden, secrets].concat(),
        guards_times: true,
        ..Policy::default()
    }
}

/// A command could turn a path in a folder that it writes into a link to anywhere.
pub(super) fn is_planted(path: &Path, writable: &[PathBuf]) -> bool {
    let mut parts = path.ancestors().filter_map(|part| part.canonicalize().ok());
    parts.any(|part| writable.iter().any(|root| part.starts_with(root)))
}

/// git stops if it finds a file of its config and cannot read it.
fn git_files(
    home: &Path,
    config_home: Option<PathBuf>,
    global: Option<PathBuf>,
    is_planted: &impl Fn(&Path) -> bool,
) -> Vec<PathBuf> {
    let folder = config_home.unwrap_or_else(|| home.join(".config")).join("git");
    let configs: Vec<_> =
        [home.join(".gitconfig"), folder.join("config")].into_iter().chain(global).collect();
    let mut files = vec![folder.join("ignore"), folder.join("attributes")];
    for config in configs.into_iter().filter(|config| !is_planted(config)) {
        for line in text::read_settings(&config).unwrap_or_default().lines() {
            let Some((key, value)) = repository::setting(line) else { continue };
            let value = Path::new(value);
            if GIT_SETTINGS_WITH_PATHS.contains(&key.as_str()) {
                files.push(
                    value
                        .strip_prefix("~")
                        .map_or_else(|_| config.with_file_name(value), |rest| home.join(rest)),
                );
            }
        }
        files.push(config);
    }
    files
}
