//! What the host remembers of an extension, across its processes.

use std::sync::{Arc, atomic::AtomicU64};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::TaskTracker;
use turnhouse_gate::trust::Grant;
use turnhouse_protocol::{
    api::Environment,
    extension::{ProviderSpec, ToolSpec},
};

use crate::{
    Fault, Host, HostError, config,
    host::{Context, Origin},
    logbook::Logbook,
    manifest::{self, Manifest, override_prefix},
};

pub struct Extension {
    pub(crate) id: String,
    pub(crate) context: Arc<Context>,
    pub(crate) logbook: Logbook,
    pub(crate) last_failure: Mutex<Option<HostError>>,
    pub(crate) starts: AtomicU64,
    pub(crate) processes: TaskTracker,
    /// Has each process look at trust.json now.
    pub(crate) recheck: Notify,
    /// What the client that last reloaded it sent.
    pub(crate) client_env: Mutex<Environment>,
}

/// What an extension registered. It holds for as long as the grant, and so the digest, is the same.
pub(crate) struct Catalogue {
    pub(crate) grant: Option<Grant>,
    pub(crate) providers: Vec<ProviderSpec>,
    /// `tools.replace` changes these.
    pub(crate) tools: ArcSwap<Vec<ToolSpec>>,
}

impl Extension {
    pub fn new(id: &str, host: &Host) -> Self {
        let processes = TaskTracker::new();
        // A closed tracker still tracks, and can be waited on whenever it is empty.
        processes.close();
        Self {
            id: id.to_owned(),
            context: host.context.clone(),
            logbook: Logbook::new(),
            last_failure: Mutex::default(),
            starts: AtomicU64::new(0),
            processes,
            recheck: Notify::new(),
            client_env: Mutex::default(),
        }
    }

    /// None for a bundled sidecar.
    pub(crate) fn manifest(&self) -> Result<Option<Manifest>, HostError> {
        self.context.manifest(&self.id, self.origin())
    }

    pub(crate) fn origin(&self) -> Origin {
        self.context.origin(&self.id).unwrap_or(Origin::Folder)
    }

    /// The variables that its config may come from.
    pub(crate) fn environment(&self, grant: &Grant) -> Environment {
        let daemon = config::relevant(&Environment::current(), &self.id, &grant.access.secrets);
        // The variables of `gh-work` start as those of `gh` do.
        let own = override_prefix(&self.id);
        let mut others: Vec<_> =
            manifest::installed(&self.context.home).iter().map(|id| override_prefix(id)).collect();
        others.retain(|other| other.len() > own.len());
        let is_ours =
            |(name, _): &(&str, &str)| !others.iter().any(|other| name.starts_with(other));
        daemon.iter().chain(self.client_env.lock().iter()).filter(is_ours).collect()
    }

    /// `detail` is text that the sidecar wrote, which may well quote a key.
    pub(crate) fn fault(&self, fault: Fault, detail: Option<String>) -> HostError {
        let detail = detail.map(|text| self.logbook.redacted(text).trim().to_owned());
        HostError::Sidecar {
            id: self.id.clone(),
            fault,
            detail: detail.filter(|text| !text.is_empty()),
        }
    }
}
