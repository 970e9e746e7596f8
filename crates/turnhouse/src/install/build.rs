//! Building an extension's dependencies, in a sandbox that has only the extension's own folder of the user's files.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use serde_json::Value;
use tokio::{io::AsyncReadExt, time::timeout};
use turnhouse_gate::{
    Gate, Purpose,
    trust::{HostPort, Network},
};
use turnhouse_home::{Home, files, paths::check_apart, text};
use turnhouse_host::{
    built::{self, ROOT, VENV},
    errand::{Errand, Finished, Reach},
    manifest::{Manifest, Runs, Setup},
};
use turnhouse_plugin::variables;
use turnhouse_process::{Program, Stdio, Tail, find_program, installation, sandbox::Policy};
use turnhouse_protocol::api::Environment;
use turnhouse_workspace::{has_a_login, registry_hosts, registry_variables};

use super::InstallError;
use crate::failure::Failure;

const STEP_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const OUTPUT_BYTES: usize = 3000;
const REQUIREMENTS: &str = "requirements.txt";
const INHERITED: [&str; 8] = [
    "PATH",
    "LANG",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "RUSTUP_TOOLCHAIN",
];
/// A `setup` script may start any of these.
const TOOLCHAINS: [&str; 4] = ["npm", "cargo", "uv", "bun"];
/// Where an MCPB keeps the Python packages that it ships.
const VENDORED: [&str; 2] = ["server/lib", "server/venv"];

/// What is to be run in an extension's folder.
#[derive(Default)]
pub(crate) struct Build {
    /// Each is a program and its arguments.
    steps: Vec<Vec<String>>,
    reach: Reach,
}

impl Build {
    /// Its declared `setup`, or else what its dependency files call for. `named` is the hosts that the user has given it.
    pub(crate) fn plan(
        folder: &Path,
        manifest: &Manifest,
        setup: Option<Setup>,
        named: &Network,
    ) -> Self {
        let (steps, asked) = match setup {
            Some(Setup { command, args, network }) => {
                (vec![[vec![command], args].concat()], network)
            }
            // The scripts of a skill run through `shell`, in the user's own environment.
            None if manifest.runs == Runs::Nothing => return Self::default(),
            None => (
                [python(folder, manifest), node(folder, manifest), rust(folder, manifest)].concat(),
                Network::Any(true),
            ),
        };
        let is_public = asked == Network::Any(true);
        let mut reach = Reach { is_public, ..Reach::default() };
        let mut lists = vec![asked, named.clone()];
        if is_public {
            reach.chosen = registry_hosts(&users_variables());
            lists.push(hosts_named_in(folder));
        }
        reach.named = lists
            .into_iter()
            .filter(|it| matches!(it, Network::List(_)))
            .fold(Network::default(), Network::and);
        Self { steps, reach }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// Each step as a command line.
    pub(crate) fn steps(&self) -> impl Iterator<Item = String> {
        self.steps.iter().map(|words| words.join(" "))
    }

    /// Where it may connect, in words.
    pub(crate) fn reach(&self) -> String {
        let Reach { is_public, named, chosen, .. } = &self.reach;
        let mut hosts = BTreeSet::from_iter(chosen.iter().map(ToString::to_string));
        if let Network::List(entries) = named {
            hosts.extend(entries.iter().map(ToString::to_string));
        }
        let all = Vec::from_iter(
            is_public.then(|| "any host of the internet".to_owned()).into_iter().chain(hosts),
        );
        if all.is_empty() {
            "no network".into()
        } else {
            format!("{}, each connection on record", all.join(", "))
        }
    }

    /// `scratch` is an empty folder, which is its home. `announce` is told of each step as it begins.
    pub(crate) async fn run(
        &self,
        home: &Home,
        gate: &Arc<Gate>,
        id: &str,
        (folder, scratch): (&Path, &Path),
        announce: impl Fn(&str),
    ) -> Result<(), Failure> {
        let own_home = scratch.join("home");
        let configs = own_home.join(".cargo");
        files::create_folder(&configs)?;
        let users = users_variables();
        let mut env = Vec::from_iter(
            INHERITED.iter().filter_map(|name| Some((name.to_string(), users.get(*name)?.clone()))),
        );
        env.extend(registry_variables(&users, &configs)?);
        let folders = [
            ("HOME", &own_home),
            ("npm_config_cache", &own_home.join("npm")),
            ("PIP_CACHE_DIR", &own_home.join("pip")),
            ("RUSTUP_HOME", &users_folder("RUSTUP_HOME", ".rustup")),
            (variables::ROOT, &folder.to_owned()),
        ];
        env.extend(folders.map(|(name, path)| (name.to_owned(), path.display().to_string())));

        for (words, step) in self.steps.iter().zip(self.steps()) {
            let Some((command, args)) = words.split_first() else { continue };
            let path = find_program(command, folder)
                .ok_or_else(|| InstallError::NoBuilder(command.clone()))?;
            let mut env = env.clone();
            if command == "cargo" {
                env.push((
                    "CARGO_TARGET_DIR".into(),
                    own_home.join("target").display().to_string(),
                ));
            }
            let program = Program {
                path,
                args: args.to_vec(),
                cwd: folder.into(),
                env,
                stdio: Stdio::OneOutput,
                scratch: scratch.join("tmp"),
                ..Program::default()
            };
            let policy = Policy {
                read: readable(home, command, args, folder),
                own: vec![folder.into(), own_home.clone()],
                ..Policy::default()
            };
            announce(&step);
            let errand = Errand { gate, id, purpose: Purpose::Build, reach: self.reach.clone() };
            let (running, pipes) = errand.start(program, policy).await?;
            let mut stdout = pipes.stdout;
            drop(pipes.stdin);
            let mut output = Tail::new(OUTPUT_BYTES);
            let read = async {
                let mut buffer = [0; 8192];
                while let Ok(count @ 1..) = stdout.read(&mut buffer).await {
                    output.push(&buffer[..count]);
                }
            };
            let (how, obstacles) =
                match timeout(STEP_TIMEOUT, async { tokio::join!(running.finished(), read).0 })
                    .await
                {
                    Ok(Finished { status: Some(status), .. }) if status.success() => continue,
                    Ok(Finished { status, obstacles }) => {
                        (status.map_or("no exit status".into(), |it| it.to_string()), obstacles)
                    }
                    Err(_) => ("no end after 30 minutes".into(), BTreeSet::new()),
                };
            let output =
                Vec::from_iter([output.after(0).trim().to_owned()].into_iter().chain(obstacles))
                    .join("\n");
            return Err(InstallError::Build { step, how, output }.into());
        }
        Ok(())
    }
}

/// An archive that was made on Windows has no executable bits.
pub(crate) fn mark_programs(folder: &Path, manifest: &Manifest) {
    for (command, _) in manifest.programs().into_iter().filter(|(command, _)| command.contains('/'))
    {
        if let Some(path) = folder
            .join(command)
            .canonicalize()
            .ok()
            .filter(|it| it.starts_with(folder) && it.is_file())
        {
            // If this fails, the trial says that the program cannot be run.
            let _ = fs::set_permissions(path, fs::Permissions::from_mode(0o755));
        }
    }
}

fn python(folder: &Path, manifest: &Manifest) -> Vec<Vec<String>> {
    let project: Value = text::read_settings(&folder.join("pyproject.toml"))
        .ok()
        .and_then(|it| toml::from_str(&it).ok())
        .unwrap_or_default();
    let listed = Vec::from_iter(
        project["project"]["dependencies"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str),
    );
    let is_a_package = project["build-system"].is_object()
        && (project["project"].is_object() || project["tool"]["poetry"].is_object());
    let wanted = match text::read_settings(&folder.join(REQUIREMENTS)) {
        _ if VENDORED.iter().any(|it| folder.join(it).is_dir()) => return Vec::new(),
        Ok(lines)
            if lines.lines().map(str::trim).any(|it| !it.is_empty() && !it.starts_with('#')) =>
        {
            vec!["-r", REQUIREMENTS]
        }
        _ if is_a_package => vec!["."],
        _ if !listed.is_empty() => [vec!["--"], listed].concat(),
        _ => return Vec::new(),
    };
    let is_installed = |command: &String| {
        built::is_python(command)
            && find_program(command, folder).is_some_and(|it| !it.starts_with(folder))
    };
    let python = manifest
        .programs()
        .into_iter()
        .map(|(command, _)| command)
        .find(is_installed)
        .unwrap_or("python3".into());
    let own = format!("{VENV}/bin/python");
    let install =
        [&own, "-m", "pip", "install", "--no-compile", "--no-input", "--disable-pip-version-check"];
    vec![words(&[&python, "-m", "venv", "--clear", VENV]), words(&[&install[..], &wanted].concat())]
}

fn node(folder: &Path, manifest: &Manifest) -> Vec<Vec<String>> {
    let package: Value = text::read_settings(&folder.join("package.json"))
        .ok()
        .and_then(|it| serde_json::from_str(&it).ok())
        .unwrap_or_default();
    let root = format!("${{{}}}/", variables::ROOT);
    let is_missing = |arg: &String| {
        [".js", ".mjs", ".cjs"].iter().any(|it| arg.ends_with(it))
            && !folder.join(arg.trim_start_matches(&root)).exists()
    };
    let compiles = package["scripts"]["build"].is_string()
        && manifest
            .programs()
            .iter()
            .any(|(command, args)| args.iter().chain([command]).any(is_missing));
    let has_dependencies = package["dependencies"].as_object().is_some_and(|it| !it.is_empty());
    let verb = if folder.join("package-lock.json").exists() { "ci" } else { "install" };
    // The prefix keeps npm from taking a folder above for the project.
    let npm = |args: &[&str]| words(&[&["npm", "--prefix", "."], args].concat());
    if compiles {
        vec![npm(&[verb, "--no-audit", "--include=dev"]), npm(&["run", "build"])]
    } else if has_dependencies && !folder.join("node_modules").exists() {
        vec![npm(&[verb, "--no-audit", "--omit=dev"])]
    } else {
        Vec::new()
    }
}

fn rust(folder: &Path, manifest: &Manifest) -> Vec<Vec<String>> {
    let lacks_a_program =
        manifest.programs().iter().any(|(command, _)| built::program(command, folder).is_none());
    if !folder.join("Cargo.toml").exists() || !lacks_a_program {
        return Vec::new();
    }
    let locked = folder.join("Cargo.lock").exists().then_some("--locked");
    vec![words(&[&["cargo", "install", "--path", ".", "--root", ROOT], locked.as_slice()].concat())]
}

/// The indexes and archives that its dependency files name by URL.
fn hosts_named_in(folder: &Path) -> Network {
    let texts = [REQUIREMENTS, ".npmrc"]
        .map(|file| text::read_settings(&folder.join(file)).unwrap_or_default());
    let lines =
        texts.iter().flat_map(|text| text.lines()).filter_map(|line| line.split('#').next());
    lines.flat_map(|line| line.split([' ', '=', '+'])).filter_map(HostPort::of_url).collect()
}

/// The toolchains, and the folders of packages that the user has pointed pip to.
fn readable(home: &Home, command: &str, args: &[String], folder: &Path) -> Vec<PathBuf> {
    let programs = TOOLCHAINS
        .iter()
        .flat_map(|it| installation(it, &[], folder))
        .chain(installation(command, args, folder));
    // Cargo looks for its config in the folders above, and stops if it finds one that it cannot read.
    let cargo_config = users_folder("CARGO_HOME", ".cargo").join("config.toml");
    let is_harmless = text::read_settings(&cargo_config).is_ok_and(|it| !has_a_login(&it));
    let of_rust = [users_folder("RUSTUP_HOME", ".rustup")]
        .into_iter()
        .chain(is_harmless.then_some(cargo_config));
    let named =
        ["PIP_FIND_LINKS", "PIP_INDEX_URL", "PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]
            .map(|name| env::var(name).unwrap_or_default());
    let named = named
        .iter()
        .flat_map(|it| it.split_whitespace())
        .map(|it| PathBuf::from(it.trim_start_matches("file://")));
    let private = home.private_paths();
    let all = programs
        .chain(of_rust)
        .chain(named.filter(|it| it.is_absolute()))
        .chain(turnhouse_host::certificates(home));
    all.filter_map(|path| path.canonicalize().ok())
        .filter(|path| check_apart(path, &private).is_ok())
        .collect()
}

fn users_variables() -> BTreeMap<String, String> {
    Environment::current().iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

fn users_folder(variable: &str, usual: &str) -> PathBuf {
    env::var_os(variable)
        .map_or_else(|| env::home_dir().unwrap_or_default().join(usual), Into::into)
}

fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(ToString::to_string).collect()
}
