//! What the host remembers of an extension, across its processes.

pub(crate) mod connection;
pub(crate) mod log;
pub(crate) mod registration;

use std::sync::{Arc, atomic::AtomicU64};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::TaskTracker;
use turnhouse_gate::trust::Grant;
use turnhouse_protocol::api::Environment;

use self::log::ExtensionLog;
use crate::{
    context::Context,
    discovery::{Origin, folders, manifest::Manifest, versions},
    error::{Fault, HostError},
    synaps::variables::{self, override_prefix},
};

/// One extension's state that outlives its processes: its log, its failures, and the variables
/// that clients have given it. All of its supervisors and processes share this.
pub struct Extension {
    pub(crate) id: String,
    pub(crate) context: Arc<Context>,
    pub(crate) log: ExtensionLog,
    pub(crate) last_failure: Mutex<Option<HostError>>,
    /// How many processes have been started.
    pub(crate) starts: AtomicU64,
    /// The processes that have not ended yet.
    pub(crate) processes: TaskTracker,
    /// Makes each process check trust.json now, and not at its next poll.
    pub(crate) recheck_trust: Notify,
    /// Variables that the user has given it for all clients, by a reload. They override the daemon's own.
    client_env: Mutex<Environment>,
    /// Held while a token is refreshed, since a refresh token may be good only once.
    pub(crate) refreshing: tokio::sync::Mutex<()>,
}

impl Extension {
    pub(crate) fn new(id: &str, context: Arc<Context>) -> Self {
        let processes = TaskTracker::new();
        // A closed tracker still tracks, and can be waited on whenever it is empty.
        processes.close();
        Self {
            id: id.to_owned(),
            context,
            log: ExtensionLog::new(),
            last_failure: Mutex::default(),
            starts: AtomicU64::new(0),
            processes,
            recheck_trust: Notify::new(),
            client_env: Mutex::default(),
            refreshing: Default::default(),
        }
    }

    /// An extension that has been removed counts as a folder, whose manifest is missing.
    pub(crate) fn origin(&self) -> Origin {
        self.context.discovery.origin(&self.id).unwrap_or(Origin::Folder)
    }

    /// Reads the manifest that this id has in `origin`. A bundled sidecar has none.
    pub(crate) fn manifest(&self, origin: Origin) -> Result<Option<Manifest>, HostError> {
        let Context { gate, home, .. } = &*self.context;
        if let Some(grant) = gate.trust().ok().as_ref().and_then(|trust| trust.grants.get(&self.id))
        {
            // If this fails the files are not the grant's, and the gate says so.
            let _ = versions::settle(home, &self.id, grant);
        }
        let manifest = self.context.discovery.manifest(&self.id, origin);
        manifest
            .map_err(|source| HostError::Manifest { id: self.id.clone(), source: source.into() })
    }

    /// Keeps a client's variables for later starts, in place of any of the same names.
    pub(crate) fn add_client_env(&self, env: &Environment) {
        let mut kept = self.client_env.lock();
        *kept = kept.iter().chain(env.iter()).collect();
    }

    pub(crate) fn clear_client_env(&self) {
        *self.client_env.lock() = Environment::default();
    }

    /// Those of a client's variables that it would read, and that it would not get otherwise.
    pub(crate) fn brought_by(&self, client: &Environment, grant: &Grant) -> Environment {
        let relevant = variables::relevant(client, &self.id, &grant.access.secrets);
        let kept = self.client_env.lock();
        // A client that sends none has the daemon's, which a reload overrides.
        let is_usual = |name, value| {
            [&*kept, &self.context.environment].iter().any(|it| it.get(name) == Some(value))
        };
        relevant
            .iter()
            .filter(|(name, value)| !value.is_empty() && !is_usual(*name, *value))
            .collect()
    }

    /// The variables that its config may come from, in a process for a client that has `brought` these.
    pub(crate) fn environment(&self, grant: &Grant, brought: &Environment) -> Environment {
        let daemon =
            variables::relevant(&self.context.environment, &self.id, &grant.access.secrets);
        // The prefix of `gh` also matches the variables of `gh-work`, which are not for `gh`.
        let own = override_prefix(&self.id);
        let mut others: Vec<_> =
            folders::installed(&self.context.home).iter().map(|id| override_prefix(id)).collect();
        others.retain(|other| other.len() > own.len());
        let is_ours =
            |(name, _): &(&str, &str)| !others.iter().any(|other| name.starts_with(other));
        daemon
            .iter()
            .chain(self.client_env.lock().iter())
            .chain(brought.iter())
            .filter(is_ours)
            .collect()
    }

    /// An error about this extension. `detail` is text that the sidecar wrote, so known secrets are
    /// redacted from it.
    pub(crate) fn fault(&self, fault: Fault, detail: Option<String>) -> HostError {
        let detail = detail.map(|text| self.log.redacted(text).trim().to_owned());
        HostError::Sidecar {
            id: self.id.clone(),
            fault,
            detail: detail.filter(|text| !text.is_empty()),
        }
    }
}
