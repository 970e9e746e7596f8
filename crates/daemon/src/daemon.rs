//! The daemon's parts, wired together.

use std::{
    path::Path,
    sync::{Arc, atomic::Ordering},
    time::SystemTime,
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use turnhouse_agents::{Agents, Library};
use turnhouse_engine::Engine;
use turnhouse_gate::{Gate, Reading, Terms};
use turnhouse_home::Home;
use turnhouse_host::Host;
use turnhouse_protocol::api::{ConfigReloaded, Environment};
use turnhouse_sessions::{ChildSessions, Sessions, Turns};
use turnhouse_store::{Store, StoreError};
use turnhouse_tools::{Registry, ToolServices, misspelt};
use turnhouse_workspace::{Undo, session::ShellSessions};

use crate::{
    config::{Addition, Config, ConfigError, add_to_project},
    logging::Logging,
    models::Endpoints,
    records::Records,
    session_config::ConfigInForce,
    stop::StopRequest,
    team::Membership,
};

pub struct Options {
    /// The sidecars that run as `turnhouse sidecar NAME`.
    pub bundled: &'static [&'static str],
    /// Keys and proxies for clients that bring none.
    pub environment: Environment,
}

/// What the API's methods call. No part knows of this type: each is given the parts that it uses,
/// and its own share of the config.
pub(crate) struct Daemon {
    pub(crate) home: Home,
    pub(crate) gate: Arc<Gate>,
    pub(crate) store: Store,
    pub(crate) host: Arc<Host>,
    pub(crate) engine: Arc<Engine>,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) turns: Arc<Turns>,
    pub(crate) stop: StopRequest,
    pub(crate) team: Membership,
    undo: Arc<Undo>,
    logging: Logging,
    env: Arc<Environment>,
    config: ArcSwap<Config>,
    /// The config that the daemon started with. It is locked while the file is read.
    first_config: Mutex<Arc<Config>>,
}

impl Daemon {
    pub(crate) fn new(
        home: &Home,
        options: Options,
        config: Config,
        records: &Records,
        logging: Logging,
    ) -> Result<Self, StoreError> {
        let config = Arc::new(config);
        let env = Arc::new(options.environment);
        let gate = records.gate.clone();
        let store = records.store.clone()?;
        let host = Arc::new(Host::new(
            home.clone(),
            gate.clone(),
            options.bundled,
            config.for_host(),
            (*env).clone(),
        ));
        let providers = host.clone();
        let undo = Arc::new(Undo::new(home.undo(), config.undo));
        let shells = ShellSessions::new(gate.clone(), undo.clone());
        let engine = Arc::new(Engine::new(
            gate.clone(),
            host.clone(),
            providers,
            config.tool_config(),
            home,
            shells.clone(),
        ));
        gate.note_config(Reading { parts: config.parts.clone(), at: SystemTime::now() });
        let in_force = ConfigInForce {
            config: config.clone(),
            gate: gate.clone(),
            home: home.clone(),
            daemon_env: env.clone(),
        };
        let sessions = Arc::new(Sessions::new(
            home.clone(),
            store.clone(),
            gate.clone(),
            host.clone(),
            shells,
            Arc::new(in_force),
        ));
        // A turn has tools, and the `agent` tool starts turns.
        let turns = Arc::new_cyclic(|turns| {
            let services = ToolServices {
                home: home.clone(),
                host: host.clone(),
                max_offered_tokens: config.tools.max_offered_tokens.into(),
                store: store.clone(),
                agents: Agents::new(ChildSessions(turns.clone()), config.agents).into(),
                library: Library::new(home, misspelt, host.clone()),
                script_limits: ArcSwap::from_pointee(config.code),
                script_places: Default::default(),
            };
            let tools = Registry::new(services);
            Turns::new(sessions.clone(), engine.clone(), tools)
        });
        let daemon = Self {
            home: home.clone(),
            gate,
            store,
            host,
            engine,
            sessions,
            turns,
            stop: StopRequest::default(),
            team: Membership::default(),
            undo,
            logging,
            env,
            config: config.clone().into(),
            first_config: config.clone().into(),
        };
        daemon.apply(config);
        Ok(daemon)
    }

    pub(crate) fn config(&self) -> Arc<Config> {
        self.config.load_full()
    }

    /// `client` is the environment that a request brought.
    pub(crate) fn endpoints<'a>(&'a self, client: Option<&'a Environment>) -> Endpoints<'a> {
        Endpoints { config: self.config(), client, daemon: &self.env }
    }

    /// An error leaves the old config in force.
    pub(crate) fn reload_config(&self) -> Result<ConfigReloaded, ConfigError> {
        let first = self.first_config.lock();
        let mut reloaded = ConfigReloaded::default();
        let at = SystemTime::now();
        if let Some(config) = self.config().successor(&self.home.config_file())? {
            self.apply(config.into());
            reloaded.changed = true;
            tracing::info!("reloaded the config");
        }
        // Even if it is as it was, a command may have changed it, and someone changed that back.
        self.gate.note_config(Reading { parts: self.config().parts.clone(), at });
        reloaded.needs_restart = first.daemon.needs_restart(&self.config().daemon);
        if first.telemetry != self.config().telemetry {
            reloaded.needs_restart.push("[telemetry]".into());
        }
        Ok(reloaded)
    }

    /// Writes what the user has allowed for a project into the config, and puts it in force.
    pub(crate) fn add_to_project(
        &self,
        project: &Path,
        addition: &Addition<'_>,
        actor: &str,
    ) -> Result<(), ConfigError> {
        add_to_project(&self.home, project, addition, actor)?;
        self.reload_config().map(drop)
    }

    /// Gives each part its share.
    fn apply(&self, config: Arc<Config>) {
        let services = self.turns.tools().services();
        self.logging.set_level(config.daemon.log_level);
        self.host.reconfigure(config.for_host());
        self.engine.set_tool_config(config.tool_config());
        self.engine.set_capture(config.audit.capture);
        self.undo.set_limits(config.undo);
        services.agents.set_limits(config.agents);
        services.library.set_aliases(config.aliases.clone());
        services.script_limits.store(config.code.into());
        services.max_offered_tokens.store(config.tools.max_offered_tokens, Ordering::Relaxed);
        self.config.store(config.clone());
        self.gate.set_terms(Terms {
            budgets: config.budgets.clone(),
            endpoints: self.endpoints(None).addresses(),
            team: self.team.follow(config.team(), &self.home, &self.gate),
        });
        let in_force = ConfigInForce {
            config,
            gate: self.gate.clone(),
            home: self.home.clone(),
            daemon_env: self.env.clone(),
        };
        self.sessions.set_config(Arc::new(in_force));
    }
}
