use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::{Map, Value};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use turnhouse_gate::{Gate, Refusal};
use turnhouse_home::Home;
use turnhouse_protocol::api::{ExtensionInfo, ExtensionState};

use crate::{
    HostError,
    manifest::{self, Manifest},
    request::Slot,
    sidecar::Sidecar,
    supervisor::{State, Supervisor},
};

pub struct Settings {
    /// The sidecars that run as `turnhouse sidecar NAME`.
    pub bundled: &'static [&'static str],
    pub plugins: BTreeMap<String, PluginSettings>,
    pub handshake: Duration,
    /// How long a sidecar has to answer a cancel, and to end after SIGTERM.
    pub grace: Duration,
    pub max_frame_bytes: usize,
}

#[derive(Clone, Default)]
pub struct PluginSettings {
    pub config: Map<String, Value>,
    pub endpoints: Vec<String>,
}

pub struct Host {
    pub(crate) context: Arc<Context>,
    supervisors: Mutex<HashMap<String, Supervisor>>,
}

pub(crate) struct Context {
    pub(crate) home: Home,
    pub(crate) gate: Arc<Gate>,
    pub(crate) settings: Settings,
    pub(crate) tasks: TaskTracker,
    pub(crate) stopping: CancellationToken,
}

impl Context {
    pub(crate) fn is_bundled(&self, id: &str) -> bool {
        self.settings.bundled.contains(&id)
    }

    pub(crate) fn manifest(&self, id: &str) -> Result<Manifest, HostError> {
        Manifest::load(&self.home, id, self.settings.bundled)
            .map_err(|source| HostError::Manifest { id: id.to_owned(), source: source.into() })
    }
}

impl Host {
    /// Starts nothing: a sidecar starts when it is first needed.
    pub fn new(home: Home, gate: Arc<Gate>, settings: Settings) -> Self {
        let (tasks, stopping) = (TaskTracker::new(), CancellationToken::new());
        let context = Arc::new(Context { home, gate, settings, tasks, stopping });
        Self { context, supervisors: Mutex::default() }
    }

    /// Returns when every sidecar has ended.
    pub async fn stop(&self) {
        self.context.stopping.cancel();
        self.context.tasks.close();
        self.context.tasks.wait().await;
    }

    pub async fn extensions(&self) -> Vec<ExtensionInfo> {
        let bundled = self.context.settings.bundled.iter().map(|id| (id.to_string(), true));
        let installed = manifest::installed(&self.context.home).into_iter().map(|id| (id, false));
        let described = bundled.chain(installed).map(|(id, bundled)| self.describe(id, bundled));
        futures_util::future::join_all(described).await
    }

    /// The running sidecar of a plugin that is trusted now, as `provider` is if one is named.
    pub(crate) async fn sidecar(
        &self,
        id: &str,
        provider: Option<&str>,
    ) -> Result<Arc<Sidecar>, HostError> {
        let context = &self.context;
        if !context.is_bundled(id) && !manifest::is_installed(&context.home, id) {
            return Err(HostError::NoExtension(id.to_owned()));
        }
        let grant = context.gate.check(id, provider)?;
        let supervisor = {
            let mut supervisors = self.supervisors.lock();
            supervisors
                .entry(id.to_owned())
                .or_insert_with(|| Supervisor::spawn(context, id))
                .clone()
        };
        supervisor.sidecar(grant.as_ref()).await
    }

    /// Waits for room in `sidecar`, or in its successor if it is replaced meanwhile.
    pub(crate) async fn slot(&self, sidecar: &Sidecar) -> Result<Slot, HostError> {
        let mut process = sidecar.process.clone();
        loop {
            match Slot::wait(&process).await {
                Some(slot) => return Ok(slot),
                None => process = self.sidecar(&process.id, None).await?.process.clone(),
            }
        }
    }

    /// The installed extensions whose grant gives `permission`.
    pub(crate) fn granted(&self, permission: &str) -> Result<Vec<String>, Refusal> {
        let Context { gate, home, .. } = &*self.context;
        let mut grants = gate.trust()?.grants;
        grants.retain(|id, grant| {
            grant.access.permissions.contains(permission)
                && !self.context.is_bundled(id)
                && manifest::is_installed(home, id)
        });
        Ok(grants.into_keys().collect())
    }

    async fn describe(&self, id: String, bundled: bool) -> ExtensionInfo {
        let mut info = ExtensionInfo::default();
        let owns_id = bundled || !self.context.is_bundled(&id);
        let state = self.supervisors.lock().get(&id).filter(|_| owns_id).map(Supervisor::state);
        match state {
            Some(State::Starting) => info.state = ExtensionState::Starting,
            Some(State::Started(sidecar)) if sidecar.process.is_usable() => {
                info.state = ExtensionState::Running;
                info.pid = Some(sidecar.process.pid);
            }
            Some(State::Failed(error @ HostError::Sidecar { .. })) => {
                info.error = Some(error.to_string())
            }
            _ => {}
        }
        if let Err(obstacle) = self.could_start(&id, bundled).await {
            info.state = match obstacle {
                HostError::Refused(Refusal::Disabled { .. }) => ExtensionState::Disabled,
                HostError::Refused(_) => ExtensionState::Untrusted,
                _ => ExtensionState::Invalid,
            };
            info.error = Some(obstacle.to_string());
        }
        (info.id, info.bundled) = (id, bundled);
        info
    }

    async fn could_start(&self, id: &str, bundled: bool) -> Result<(), HostError> {
        let asks = if bundled { Default::default() } else { self.context.manifest(id)?.access };
        self.context.gate.check_files(id, &asks).await?;
        Ok(())
    }
}
