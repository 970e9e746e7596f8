//! A throwaway home, where a copy of the extension is granted the base sandbox and started.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use serde_json::{Map, Value};
use tempfile::TempDir;
use turnhouse_gate::{
    Candidate, Gate, Refusal,
    audit::{Role, Writer},
    trust::{Access, Grant, Pin, Sandbox, Trust},
};
use turnhouse_home::{
    Home, files,
    paths::{Overlap, check_apart},
};
use turnhouse_host::{
    Fault, Host, PluginSettings, Settings, Timing, confine,
    manifest::Manifest,
    parts::{Launch, StorageService},
};
use turnhouse_process::{Child, sandbox::SYSTEM_FOLDERS};

use super::link::{Link, MAX_FRAME_BYTES};
use crate::{bundled, failure::Failure, install};

/// The temporary home of one check. Dropping it deletes the home, and the user's is never changed.
pub(super) struct TestHome {
    pub(super) id: String,
    pub(super) manifest: Manifest,
    pub(super) grant: Grant,
    config: Map<String, Value>,
    home: Home,
    gate: Arc<Gate>,
    _root: TempDir,
}

/// Why the extension could not be started.
#[derive(Debug, thiserror::Error)]
pub(super) enum StartError {
    #[error("it needs the program `{0}`, which is not executable or not on the PATH")]
    NoProgram(String),
    #[error("it needs its config key `{0}`")]
    NoConfig(String),
    #[error("it cannot be sandboxed: {0}")]
    Unconfinable(#[from] confine::ConfineError),
    #[error("it could not be started: {0}")]
    Spawn(#[from] io::Error),
    #[error("it {0}")]
    Other(Fault),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl TestHome {
    pub(super) async fn new(
        user_home: &Home,
        source: &Path,
        id: String,
        manifest: Manifest,
        config: Map<String, Value>,
    ) -> Result<Self, Failure> {
        let root = tempfile::Builder::new().prefix("turnhouse-check-").tempdir();
        let root =
            root.map_err(|source| Failure::Create { folder: std::env::temp_dir(), source })?;
        let home = Home::at(&root.path().canonicalize()?).with_policy_of(user_home);
        home.create()?;
        Trust::create_if_new(&home)?;
        let folder = home.extensions().join(&id);
        files::create_folder(&folder)?;
        files::create_folder(&home.extension_data(&id))?;
        // A copy, as an install makes, so that a link which would break there breaks here.
        install::files::copy(
            source,
            &folder,
            &[user_home.private_paths(), home.private_paths()].concat(),
        )
        .map_err(|error| Failure::Copy { folder: source.to_owned(), source: error })?;

        let Access { permissions, hooks, .. } = manifest.access.clone();
        let base = Access { permissions, hooks, ..Access::default() };
        let mut grant = Grant::new(Pin::Unpinned, base, false);
        confine::resolve(&mut grant, &manifest, &folder);
        let log = Writer::spawn_alone(&home, Role::Command)?;
        let gate = Arc::new(Gate::new(&home, bundled::NAMES, turnhouse_daemon::CHECK_RULE, log));
        gate.grant(&id, grant.clone()).await?;
        Ok(Self { id, manifest, grant, config, home, gate, _root: root })
    }

    /// What the manifest asks for that a check never gives.
    pub(super) fn withheld(&self) -> Vec<&'static str> {
        let Access { sandbox, secrets, .. } = &self.manifest.access;
        let Sandbox { read, write, workspace, network } = sandbox;
        let asked = [
            (!read.is_empty() || !write.is_empty(), "paths"),
            (workspace.is_some(), "a workspace"),
            (!network.is_none(), "the network"),
            (!secrets.is_empty(), "secrets"),
        ];
        asked.into_iter().filter_map(|(is_asked, what)| is_asked.then_some(what)).collect()
    }

    /// Starts the extension as the host would. `patience` is the time that it has for each answer.
    pub(super) async fn start(
        &self,
        user_home: &Home,
        patience: Duration,
    ) -> Result<Link, StartError> {
        let Self { id, manifest, grant, gate, .. } = self;
        let host = Host::new(
            self.home.clone(),
            gate.clone(),
            bundled::NAMES,
            self.settings(patience),
            Default::default(),
        );
        let extension = host.unsupervised(id);
        let candidate = Candidate { asks: grant.access.clone(), entry: None };
        let cleared = gate.clear_spawn(id, &candidate).await?;
        let launch = Launch::prepare(&extension, Some((manifest, grant)), &Default::default())?;
        // The host has kept the throwaway home out of reach, and knows nothing of the user's.
        let system = SYSTEM_FOLDERS.map(PathBuf::from);
        let private = user_home.private_paths();
        let granted = launch.program.sandbox.iter().flat_map(|policy| &policy.read);
        for root in granted.chain(&system) {
            check_apart(root, &private)?;
        }
        let _permit = gate.admit_spawn(cleared, launch.sandbox).await?;
        let started = Child::spawn(launch.program).await?;
        let services = StorageService::new(&extension, Some(grant));
        Ok(Link::new(started, manifest.protocol, launch.greeting, services, patience))
    }

    fn settings(&self, patience: Duration) -> Settings {
        let own = PluginSettings { config: self.config.clone(), ..PluginSettings::default() };
        Settings {
            plugins: [(self.id.clone(), own)].into(),
            timing: Timing {
                handshake: patience,
                start_wait: patience,
                hook: patience,
                grace: patience,
                idle_stop: patience,
            },
            max_frame_bytes: MAX_FRAME_BYTES,
        }
    }
}

impl StartError {
    /// What the author should do about it.
    pub(super) fn fix(&self) -> String {
        match self {
            Self::NoProgram(_) => "install or build it, or mend `command` in the manifest".into(),
            Self::NoConfig(key) => format!("give the check a value, with --config {key}=VALUE"),
            Self::Unconfinable(_) => "change that; a check runs nothing outside the sandbox".into(),
            _ => {
                "see that `command` runs in its folder, and that a script's #! line is right".into()
            }
        }
    }
}

impl From<Fault> for StartError {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::NoProgram(command) => Self::NoProgram(command),
            Fault::ConfigMissing { key, .. } => Self::NoConfig(key),
            Fault::Unconfinable { source, .. } => Self::Unconfinable(source),
            other => Self::Other(other),
        }
    }
}

impl From<Overlap> for StartError {
    fn from(overlap: Overlap) -> Self {
        Self::Unconfinable(overlap.into())
    }
}
