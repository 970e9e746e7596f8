//! What the host remembers of an extension, across its processes.

use std::sync::{Arc, atomic::AtomicU64};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::TaskTracker;
use turnhouse_gate::trust::Grant;
use turnhouse_protocol::{api::Environment, extension::Capabilities};

use crate::{Fault, HostError, config, host::Context, logbook::Logbook, manifest::Manifest};

pub(crate) struct Extension {
    pub(crate) id: String,
    pub(crate) context: Arc<Context>,
    pub(crate) logbook: Logbook,
    /// Lets its tools be offered while no process is running.
    pub(crate) catalogue: Mutex<Option<Arc<Catalogue>>>,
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
    pub(crate) capabilities: Capabilities,
}

impl Extension {
    pub(crate) fn new(id: &str, context: Arc<Context>) -> Self {
        let processes = TaskTracker::new();
        // A closed tracker still tracks, and can be waited on whenever it is empty.
        processes.close();
        Self {
            id: id.to_owned(),
            context,
            logbook: Logbook::new(),
            catalogue: Mutex::default(),
            last_failure: Mutex::default(),
            starts: AtomicU64::new(0),
            processes,
            recheck: Notify::new(),
            client_env: Mutex::default(),
        }
    }

    /// None for a bundled sidecar.
    pub(crate) fn manifest(&self) -> Result<Option<Manifest>, HostError> {
        (!self.context.is_bundled(&self.id)).then(|| self.context.manifest(&self.id)).transpose()
    }

    pub(crate) fn catalogue_under(&self, grant: Option<&Grant>) -> Option<Arc<Catalogue>> {
        self.catalogue.lock().clone().filter(|catalogue| catalogue.grant.as_ref() == grant)
    }

    /// The variables that its config may come from.
    pub(crate) fn environment(&self, grant: &Grant) -> Environment {
        let daemon = config::relevant(&Environment::current(), &self.id, &grant.access.secrets);
        daemon.iter().chain(self.client_env.lock().iter()).collect()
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
