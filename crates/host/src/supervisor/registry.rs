//! The supervisors of all extensions, by id.

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout, timeout_at};
use turnhouse_gate::{Refusal, trust::Grant};
use turnhouse_protocol::api::Environment;

use super::{
    process::Sidecar,
    scope::Scope,
    task::{State, Supervisor},
};
use crate::{
    context::Context,
    discovery::{Origin, permission::REGISTER_TOOLS},
    error::{Fault, HostError},
    extension::{Extension, registration::Registration},
    launch::instance::{Folder, Instance},
    settings::Settings,
};

/// The user is told of a wait for a sidecar once it has lasted this long.
const NOTICE_AFTER: Duration = Duration::from_millis(750);
const MAX_SESSIONS_REMEMBERED: usize = 4096;

/// The way from an extension's id to a running process.
///
/// It owns every [`Extension`] and [`Supervisor`], and makes them on first use. It checks
/// trust.json each time that a process is asked for.
pub(crate) struct Registry {
    context: Arc<Context>,
    entries: Mutex<HashMap<String, Supervised>>,
}

struct Supervised {
    extension: Arc<Extension>,
    supervisors: HashMap<Instance, Supervisor>,
    /// What each session's latest turn brought, for the hooks that run when it has ended.
    brought: HashMap<String, Environment>,
}

impl Registry {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        Self { context, entries: Mutex::default() }
    }

    /// Checks a plugin, and `provider` if one is named, against trust.json. Starts nothing.
    pub(crate) fn trusted(
        &self,
        id: &str,
        provider: Option<&str>,
        scope: Scope<'_>,
    ) -> Result<TrustedExtension, HostError> {
        if !self.context.discovery.exists(id) {
            return Err(HostError::NoExtension(id.to_owned()));
        }
        let grant = self.context.gate.check(id, provider)?;
        let folder = match &grant {
            Some(grant) if runs_per_workspace(grant) => {
                scope.workspace.map(|path| Folder::Workspace(path.to_owned()))
            }
            Some(_) => None,
            None => scope.folder.cloned(),
        };
        self.with_entry(id, |entry| {
            let brought =
                grant.as_ref().map(|grant| entry.brought_by(scope, grant)).unwrap_or_default();
            let instance = Instance { folder, brought };
            let Supervised { extension, supervisors, .. } = entry;
            // Forget the other idle supervisors, or there would be one for every folder ever.
            supervisors.retain(|other, supervisor| {
                *other == Instance::default() || *other == instance || !supervisor.is_unused()
            });
            let supervisor = supervisors
                .entry(instance)
                .or_insert_with_key(|instance| Supervisor::spawn(extension, instance.clone()));
            Ok(TrustedExtension {
                extension: extension.clone(),
                supervisor: supervisor.clone(),
                grant,
            })
        })
    }

    /// As `trusted`, and then returns the process for `scope`, started if need be.
    pub(crate) async fn sidecar(
        &self,
        id: &str,
        provider: Option<&str>,
        scope: Scope<'_>,
    ) -> Result<Sidecar, HostError> {
        self.trusted(id, provider, scope)?.sidecar(scope).await
    }

    /// The extension with all of its supervisors, whether or not it is trusted.
    pub(crate) fn supervised(&self, id: &str) -> (Arc<Extension>, Vec<Supervisor>) {
        self.with_entry(id, |entry| {
            (entry.extension.clone(), entry.supervisors.values().cloned().collect())
        })
    }

    /// Whether the extension exists, or did earlier and so may still have processes.
    pub(crate) fn is_known(&self, id: &str) -> bool {
        self.context.discovery.exists(id) || self.entries.lock().contains_key(id)
    }

    /// The ids of the installed extensions and MCP servers that have a grant which `matches`.
    pub(crate) fn granted(&self, matches: impl Fn(&Grant) -> bool) -> Result<Vec<String>, Refusal> {
        let needs_grant =
            |id| matches!(self.context.discovery.origin(id), Some(Origin::Folder | Origin::Config));
        let trust = self.context.gate.trust()?;
        let granted = trust.grants.iter().filter(|(id, grant)| matches(grant) && needs_grant(id));
        Ok(granted.map(|(id, _)| id.clone()).collect())
    }

    /// The ids of the granted extensions that have tools for `scope`.
    pub(crate) fn with_tools(&self, scope: Scope<'_>) -> Result<Vec<String>, Refusal> {
        let mut ids = self.granted(|grant| grant.access.permissions.contains(REGISTER_TOOLS))?;
        ids.retain(|id| !self.is_opt_in(id) || scope.opted_in.contains(id));
        Ok(ids)
    }

    fn is_opt_in(&self, id: &str) -> bool {
        let settings = self.context.settings.load();
        settings
            .plugins
            .get(id)
            .and_then(|it| it.server.as_ref())
            .is_some_and(|server| server.opt_in)
    }

    /// Starts, all at once, the extensions that every turn will need. One whose secrets are a client's to
    /// bring waits for that client.
    pub(crate) async fn warm_up(&self) {
        let has_its_secrets = |grant: &Grant| {
            grant.access.secrets.iter().all(|it| self.context.environment.get(it).is_some())
        };
        let mut ids = self
            .granted(|grant| is_needed_by_every_turn(grant) && has_its_secrets(grant))
            .unwrap_or_default();
        ids.retain(|id| !self.is_opt_in(id));
        join_all(ids.iter().map(|id| self.sidecar(id, None, Scope::NONE))).await;
    }

    /// Drops the supervisors of the extensions that `new` would start differently from `old`. Their
    /// processes finish their calls and stop.
    pub(crate) fn retire_changed(&self, old: &Settings, new: &Settings) {
        for (id, entry) in self.entries.lock().iter_mut() {
            if old.plugins.get(id) != new.plugins.get(id)
                || old.max_frame_bytes != new.max_frame_bytes
            {
                entry.supervisors.clear();
            }
        }
    }

    fn with_entry<T>(&self, id: &str, act: impl FnOnce(&mut Supervised) -> T) -> T {
        let mut entries = self.entries.lock();
        let entry = entries.entry(id.to_owned()).or_insert_with(|| Supervised {
            extension: Arc::new(Extension::new(id, self.context.clone())),
            supervisors: HashMap::new(),
            brought: HashMap::new(),
        });
        act(entry)
    }
}

impl Supervised {
    fn brought_by(&mut self, scope: Scope<'_>, grant: &Grant) -> Environment {
        let latest = scope.session_id.and_then(|session| self.brought.remove(session));
        let env = scope.env.or(latest.as_ref());
        let brought = env.map(|env| self.extension.brought_by(env, grant)).unwrap_or_default();
        if let Some(session) = scope.session_id.filter(|_| brought.iter().next().is_some()) {
            if self.brought.len() >= MAX_SESSIONS_REMEMBERED {
                self.brought.clear();
            }
            self.brought.insert(session.to_owned(), brought.clone());
        }
        brought
    }
}

/// An extension that was trusted a moment ago, with its supervisor for the scope that asked.
pub(crate) struct TrustedExtension {
    extension: Arc<Extension>,
    pub(crate) supervisor: Supervisor,
    grant: Option<Grant>,
}

impl TrustedExtension {
    pub(crate) fn has_a_process(&self) -> bool {
        has_a_process(self.grant.as_ref())
    }

    /// What the extension last registered, if that was under the grant that it has now.
    pub(crate) fn known_registration(&self) -> Option<Arc<Registration>> {
        self.supervisor.registration_under(self.grant.as_ref())
    }

    /// What the extension registers. It is started only if that is not known already.
    pub(crate) async fn registration(
        &self,
        scope: Scope<'_>,
    ) -> Result<Arc<Registration>, HostError> {
        match self.known_registration() {
            Some(registration) => Ok(registration),
            None => Ok(self.sidecar(scope).await?.registration),
        }
    }

    /// As `registration`, but stops waiting for a slow start, which goes on in the background.
    ///
    /// The wait counts from when the start began, so a later round does not wait again. There is
    /// no wait at all for an extension whose last start failed.
    pub(crate) async fn registration_soon(
        &self,
        scope: Scope<'_>,
    ) -> Result<Arc<Registration>, HostError> {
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
        match timeout_at(deadline, self.registration(scope)).await {
            Ok(registration) => registration,
            Err(_elapsed) => {
                Err(failure.unwrap_or_else(|| self.extension.fault(Fault::NotReady, None)))
            }
        }
    }

    /// The running process, started if need be. The user is told if that takes long.
    async fn sidecar(&self, scope: Scope<'_>) -> Result<Sidecar, HostError> {
        let mut started = pin!(self.supervisor.sidecar(self.grant.as_ref()));
        if let Ok(started) = timeout(NOTICE_AFTER, &mut started).await {
            return started;
        }
        let id = &self.extension.id;
        (scope.notice)(id, format!("waiting for {id} to start"));
        started.await
    }
}

fn runs_per_workspace(grant: &Grant) -> bool {
    grant.access.sandbox.workspace.is_some()
}

/// Whether the extension has tools or hooks, and one process can serve all sessions.
pub(crate) fn is_needed_by_every_turn(grant: &Grant) -> bool {
    let has_work =
        grant.access.permissions.contains(REGISTER_TOOLS) || !grant.access.hooks.is_empty();
    has_work && !runs_per_workspace(grant)
}

/// One that is only text asks for no permission.
pub(crate) fn has_a_process(grant: Option<&Grant>) -> bool {
    grant.is_none_or(|grant| !grant.access.texts || !grant.access.permissions.is_empty())
}
