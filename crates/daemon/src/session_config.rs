//! The config, as sessions and turns see it.

use std::{fs, path::PathBuf, sync::Arc};

use turnhouse_engine::{Model, TurnBudget};
use turnhouse_gate::{Gate, trust::Network};
use turnhouse_home::Home;
use turnhouse_protocol::{ErrorCode, Limits, ModelId, TurnError, api::Environment};
use turnhouse_sessions::{Retention, SessionConfig, SessionLimits};
use turnhouse_settings::Settings;
use turnhouse_store::SessionRecord;
use turnhouse_workspace::{Remote, WorkspaceSettings};

use crate::{
    config::{Config, Provider},
    models::{Endpoints, overlaid},
};

pub(crate) const NO_ADDED_FOLDERS: &str =
    "a configured workspace takes no added folders; list them under [shell] in config.toml";

/// One version of the config, with what it is read against.
pub(crate) struct ConfigInForce {
    pub(crate) config: Arc<Config>,
    pub(crate) gate: Arc<Gate>,
    pub(crate) home: Home,
    /// Keys and proxies for clients that bring none.
    pub(crate) daemon_env: Arc<Environment>,
}

impl ConfigInForce {
    fn remote(&self, session: &SessionRecord) -> Option<Remote> {
        let name = session.settings.workspace.as_ref()?;
        self.config.workspace(name)?.remote(name)
    }

    /// Each of the user's skills may be a link to somewhere else.
    fn skill_folders(&self) -> Vec<PathBuf> {
        let own = fs::read_dir(self.home.skills())
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let mut folders = Vec::from_iter(own.filter(|path| path.is_dir()));
        if let Ok(trust) = self.gate.trust() {
            let with_texts = trust
                .grants
                .iter()
                .filter(|(id, grant)| grant.access.texts && self.gate.check(id, None).is_ok());
            folders.extend(with_texts.map(|(id, _)| self.home.extension(id)));
        }
        folders
    }

    /// The variables that commands must not see.
    fn key_variables(&self) -> Vec<String> {
        let providers = self.config.providers.iter();
        let with_secrets = providers.filter(|it| it.entry.is_some() || it.needs_key);
        with_secrets.flat_map(Provider::secret_variables).collect()
    }
}

impl SessionConfig for ConfigInForce {
    fn limits(&self) -> SessionLimits {
        let daemon = &self.config.daemon;
        SessionLimits {
            max_queued_turns: daemon.max_queued_turns,
            max_running_turns: daemon.max_running_turns.get() as usize,
            resume_queued_turns: daemon.resume_queued_turns,
            max_frame_bytes: daemon.max_frame_bytes.0,
            relay_bytes: daemon.relay_bytes,
            hook_timeout: daemon.hook_ms.duration(),
        }
    }

    fn retention(&self) -> Retention {
        self.config.retention
    }

    fn defaults(&self) -> Settings {
        Settings {
            model: self.config.model.clone(),
            fallback_models: Some(self.config.fallback_models.clone()),
            ..Settings::default()
        }
    }

    fn budget(&self, session: &Limits) -> TurnBudget {
        self.config.turn_budget(session)
    }

    fn reflection_model(&self) -> Option<ModelId> {
        self.config.tools.reflection_model.clone()
    }

    fn model(&self, id: ModelId, env: Option<&Environment>) -> Model {
        Endpoints { config: self.config.clone(), client: env, daemon: &self.daemon_env }.model(id)
    }

    fn overlay_env(&self, session: &Environment, turn: &Environment) -> Environment {
        overlaid(&self.config, session, turn)
    }

    fn workspace(
        &self,
        session: &SessionRecord,
        settings: &Settings,
        env: Option<&Environment>,
    ) -> Result<WorkspaceSettings, TurnError> {
        let Self { config, home, daemon_env, .. } = self;
        let configured = match &session.settings.workspace {
            // Without its entry it would have no restrictions, so it does not run at all.
            Some(name) => Some(config.workspace(name).ok_or_else(|| workspace_is_gone(name))?),
            None => None,
        };
        let remote = self.remote(session);
        // A node knows its own private files.
        let is_local = remote.is_none();
        if configured.is_some() && !settings.add_dirs.is_empty() {
            return Err(TurnError::new(ErrorCode::WorkspaceUnavailable, NO_ADDED_FOLDERS));
        }
        let mut shell = config.shell(configured.is_none().then(|| settings.cwd()), !is_local);
        if !settings.allow_hosts.is_empty() {
            let hosts = settings.allow_hosts.iter().flat_map(|host| host.parse());
            shell.network = shell.network.and(Network::List(hosts.collect()));
        }
        // If it cannot be read, the gate says so at the turn's first call.
        shell.narrow(&self.gate.policy().unwrap_or_default());
        let root = configured.map_or(session.settings.cwd(), |it| &it.root.path).to_owned();
        let mut private = home.private_paths();
        // A model must not be able to edit the policy that binds it.
        let writable = || [&root].into_iter().chain(&settings.add_dirs).chain(&shell.write);
        let policy = home.named_policy().and_then(|path| path.canonicalize().ok());
        private.extend(policy.filter(|file| writable().any(|folder| file.starts_with(folder))));
        Ok(WorkspaceSettings {
            added: settings.add_dirs.iter().cloned().collect(),
            repository: settings.repository.clone(),
            skill_folders: if is_local { self.skill_folders() } else { Vec::new() },
            node_env: None,
            root,
            private: if is_local { private } else { Vec::new() },
            key_files: if is_local { config.key_files() } else { Vec::new() },
            key_variables: self.key_variables(),
            secret_files: config.tools.secret_files.clone(),
            instructions: home.instructions(),
            is_read_only: settings.plan,
            spill: home.spill(&session.id),
            scratch: home.scratch(),
            locks: None,
            shell,
            restrictions: configured.map(|workspace| workspace.restrictions()),
            env: env.unwrap_or(daemon_env).clone(),
            remote,
        })
    }

    fn is_remote(&self, session: &SessionRecord) -> bool {
        self.remote(session).is_some()
    }
}

fn workspace_is_gone(name: &str) -> TurnError {
    let message =
        format!("the session's [workspaces.{name}] is no longer in config.toml; put it back");
    TurnError::new(ErrorCode::WorkspaceUnavailable, message)
}
