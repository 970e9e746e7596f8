use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
    sync::Arc,
    time::Duration,
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use serde_json::{Map, Value};
use tokio::time::{Instant, timeout_at};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use turnhouse_gate::{Gate, Refusal, trust::Grant};
use turnhouse_home::Home;
use turnhouse_protocol::extension::ModelSpec;

use crate::{
    Fault, Folder, HostError,
    extension::{Catalogue, Extension},
    manifest::{self, Manifest, ManifestError, permission::REGISTER_TOOLS},
    mcp::McpServer,
    memo::Memo,
    request::{HeldSlot, Slot},
    supervisor::{Sidecar, State, Supervisor},
};

/// A shorter wait for a sidecar is not worth a notice.
const NOTICEABLE: Duration = Duration::from_millis(750);

pub struct Settings {
    pub plugins: BTreeMap<String, PluginSettings>,
    pub timing: Timing,
    pub max_frame_bytes: usize,
}

pub struct Timing {
    pub handshake: Duration,
    /// How long a round waits for the tools of a sidecar that is starting.
    pub start_wait: Duration,
    pub hook: Duration,
    /// How long a sidecar has to answer a cancel, and to end after SIGTERM.
    pub grace: Duration,
    pub idle_stop: Duration,
}

#[derive(Clone, Default, PartialEq)]
pub struct PluginSettings {
    pub config: Map<String, Value>,
    /// Its tool hooks may fail without blocking a call.
    pub optional: bool,
    pub server: Option<McpServer>,
    pub endpoints: Vec<String>,
    /// The variables that hold its endpoints' keys.
    pub key_variables: Vec<String>,
}

/// On whose behalf the host is asked.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub session_id: Option<&'a str>,
    pub workspace: Option<&'a Path>,
    /// What a bundled sidecar needs of the disk. The host sets it, from a `Destination`.
    pub folder: Option<&'a Folder>,
    /// The slots of the calls that are waiting for this request.
    pub held: &'a [HeldSlot],
    /// Tells the user something about the extension with this id. It must not wait.
    pub notice: &'a (dyn Fn(&str, String) + Sync),
}

impl Scope<'static> {
    pub const NONE: Self =
        Self { session_id: None, workspace: None, folder: None, held: &[], notice: &|_, _| {} };
}

pub struct Host {
    pub(crate) context: Arc<Context>,
    pub(crate) descriptions: Memo<ModelSpec>,
    pub(crate) command_keys: Memo<String>,
    known: Mutex<HashMap<String, Known>>,
}

struct Known {
    extension: Arc<Extension>,
    /// A sandbox cannot be widened, so there is one for each folder that it is given.
    supervisors: HashMap<Option<Folder>, Supervisor>,
}

pub(crate) struct Context {
    pub(crate) home: Home,
    pub(crate) gate: Arc<Gate>,
    /// The sidecars that run as `turnhouse sidecar NAME`.
    pub(crate) bundled: &'static [&'static str],
    pub(crate) settings: ArcSwap<Settings>,
    pub(crate) tasks: TaskTracker,
    pub(crate) stopping: CancellationToken,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Bundled,
    Folder,
    /// An `[mcp.NAME]` entry.
    Config,
}

/// An extension that is trusted now, and the supervisor for the scope that asked.
pub(crate) struct Trusted {
    pub(crate) extension: Arc<Extension>,
    pub(crate) supervisor: Supervisor,
    pub(crate) grant: Option<Grant>,
}

impl Context {
    pub(crate) fn is_bundled(&self, id: &str) -> bool {
        self.bundled.contains(&id)
    }

    pub(crate) fn exists(&self, id: &str) -> bool {
        self.origin(id).is_some()
    }

    /// Which of the things that have this id is meant by it. Any other is invalid.
    pub(crate) fn origin(&self, id: &str) -> Option<Origin> {
        if self.is_bundled(id) {
            Some(Origin::Bundled)
        } else if manifest::is_installed(&self.home, id) {
            Some(Origin::Folder)
        } else {
            self.server(id).map(|_| Origin::Config)
        }
    }

    /// None for a bundled sidecar.
    pub(crate) fn manifest(&self, id: &str, origin: Origin) -> Result<Option<Manifest>, HostError> {
        let manifest = match origin {
            Origin::Bundled => return Ok(None),
            Origin::Folder => Manifest::load(&self.home, id, self.bundled),
            Origin::Config => (self.server(id).filter(|_| self.origin(id) == Some(origin)))
                .map(|server| server.manifest())
                .ok_or(ManifestError::Clash),
        };
        manifest
            .map(Some)
            .map_err(|source| HostError::Manifest { id: id.to_owned(), source: source.into() })
    }

    fn server(&self, id: &str) -> Option<McpServer> {
        self.settings.load().plugins.get(id)?.server.clone()
    }
}

impl Host {
    pub fn new(
        home: Home,
        gate: Arc<Gate>,
        bundled: &'static [&'static str],
        settings: Settings,
    ) -> Self {
        let settings = ArcSwap::from_pointee(settings);
        let (tasks, stopping) = (TaskTracker::new(), CancellationToken::new());
        Self {
            context: Arc::new(Context { home, gate, bundled, settings, tasks, stopping }),
            descriptions: Memo::default(),
            command_keys: Memo::default(),
            known: Mutex::default(),
        }
    }

    /// A sidecar that would now be started differently finishes its calls and stops.
    pub fn reconfigure(&self, settings: Settings) {
        let new = Arc::new(settings);
        let old = self.context.settings.swap(new.clone());
        for (id, known) in self.known.lock().iter_mut() {
            if old.plugins.get(id) != new.plugins.get(id)
                || old.max_frame_bytes != new.max_frame_bytes
            {
                known.supervisors.clear();
            }
        }
        self.descriptions.clear();
        self.command_keys.clear();
    }

    /// Starts, all at once, the extensions that most turns will need. The rest start on first use.
    pub async fn warm_up(&self) {
        let ids = self.granted(is_needed_by_every_turn).unwrap_or_default();
        futures_util::future::join_all(ids.iter().map(|id| self.sidecar(id, None, Scope::NONE)))
            .await;
    }

    /// Returns when every sidecar has ended.
    pub async fn stop(&self) {
        self.context.stopping.cancel();
        self.context.tasks.close();
        self.context.tasks.wait().await;
    }

    /// Checks a plugin, and `provider` if one is named, against trust.json.
    pub(crate) fn trusted(
        &self,
        id: &str,
        provider: Option<&str>,
        scope: Scope<'_>,
    ) -> Result<Trusted, HostError> {
        if !self.context.exists(id) {
            return Err(HostError::NoExtension(id.to_owned()));
        }
        let grant = self.context.gate.check(id, provider)?;
        let folder = match &grant {
            Some(grant) => scope
                .workspace
                .filter(|_| runs_per_workspace(grant))
                .map(|path| Folder::Workspace(path.to_owned())),
            None => scope.folder.cloned(),
        };
        self.with_known(id, |Known { extension, supervisors }| {
            supervisors.retain(|other, supervisor| {
                other.is_none() || *other == folder || !supervisor.is_unused()
            });
            let supervisor = supervisors
                .entry(folder)
                .or_insert_with_key(|folder| Supervisor::spawn(extension, folder.clone()));
            Ok(Trusted { extension: extension.clone(), supervisor: supervisor.clone(), grant })
        })
    }

    /// The extension with all of its supervisors, whether or not it is trusted.
    pub(crate) fn supervised(&self, id: &str) -> (Arc<Extension>, Vec<Supervisor>) {
        self.with_known(id, |known| {
            (known.extension.clone(), known.supervisors.values().cloned().collect())
        })
    }

    pub(crate) fn is_known(&self, id: &str) -> bool {
        self.context.exists(id) || self.known.lock().contains_key(id)
    }

    pub(crate) async fn sidecar(
        &self,
        id: &str,
        provider: Option<&str>,
        scope: Scope<'_>,
    ) -> Result<Sidecar, HostError> {
        let trusted = self.trusted(id, provider, scope)?;
        trusted.awaited(scope, trusted.supervisor.sidecar(trusted.grant.as_ref())).await
    }

    /// Waits for room in `sidecar`, or in its successor if it is replaced meanwhile.
    pub(crate) async fn slot(
        &self,
        mut sidecar: Sidecar,
        scope: Scope<'_>,
    ) -> Result<(Slot, Arc<Catalogue>), HostError> {
        loop {
            match Slot::wait(&sidecar.process, None, scope.held).await? {
                Some(slot) => return Ok((slot, sidecar.catalogue)),
                None => sidecar = self.sidecar(&sidecar.process.extension.id, None, scope).await?,
            }
        }
    }

    /// The installed extensions that have such a grant.
    pub(crate) fn granted(&self, such: impl Fn(&Grant) -> bool) -> Result<Vec<String>, Refusal> {
        let trust = self.context.gate.trust()?;
        let granted = trust.grants.iter().filter(|(id, grant)| {
            such(grant) && !self.context.is_bundled(id) && self.context.exists(id)
        });
        Ok(granted.map(|(id, _)| id.clone()).collect())
    }

    fn with_known<T>(&self, id: &str, act: impl FnOnce(&mut Known) -> T) -> T {
        let new =
            || Known { extension: Extension::new(id, self).into(), supervisors: HashMap::new() };
        act(self.known.lock().entry(id.to_owned()).or_insert_with(new))
    }
}

impl Trusted {
    /// What the extension has. Only if that is not remembered is it started.
    pub(crate) async fn catalogue(&self, scope: Scope<'_>) -> Result<Arc<Catalogue>, HostError> {
        match self.supervisor.catalogue_under(self.grant.as_ref()) {
            Some(catalogue) => Ok(catalogue),
            None => Ok(self
                .awaited(scope, self.supervisor.sidecar(self.grant.as_ref()))
                .await?
                .catalogue),
        }
    }

    /// As `catalogue`, but it gives up on a slow start, which goes on. The wait counts from the
    /// start itself, so a later round does not wait again, and nobody waits for one that failed.
    pub(crate) async fn catalogue_soon(
        &self,
        scope: Scope<'_>,
    ) -> Result<Arc<Catalogue>, HostError> {
        let wait = self.extension.context.settings.load().timing.start_wait;
        let (deadline, failure) = match self.supervisor.state() {
            State::Starting { after: Some(failure), .. }
            | State::Backoff { after: failure, .. }
                if self.supervisor.has_attempted(self.grant.as_ref()) =>
            {
                (Instant::now(), Some(failure))
            }
            State::Starting { since, .. } => (since + wait, None),
            _ => (Instant::now() + wait, None),
        };
        let late = |_| Err(failure.unwrap_or_else(|| self.extension.fault(Fault::NotReady, None)));
        timeout_at(deadline, self.catalogue(scope)).await.unwrap_or_else(late)
    }

    async fn awaited<T>(&self, scope: Scope<'_>, started: impl Future<Output = T>) -> T {
        let mut started = std::pin::pin!(started);
        if let Ok(started) = tokio::time::timeout(NOTICEABLE, &mut started).await {
            return started;
        }
        (scope.notice)(&self.extension.id, format!("waiting for {} to start", self.extension.id));
        started.await
    }
}

fn runs_per_workspace(grant: &Grant) -> bool {
    grant.access.sandbox.workspace.is_some()
}

pub(crate) fn is_needed_by_every_turn(grant: &Grant) -> bool {
    let has_work =
        grant.access.permissions.contains(REGISTER_TOOLS) || !grant.access.hooks.is_empty();
    has_work && !runs_per_workspace(grant)
}
