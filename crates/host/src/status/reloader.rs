//! Restarting extensions when the user asks, and giving them a client's variables.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::time::timeout;
use turnhouse_gate::{Gate, Refusal};
use turnhouse_protocol::api::{Environment, Reloaded, Unavailable};

use super::inspector::Inspector;
use crate::{
    discovery::Origin,
    error::{Fault, HostError},
    supervisor::{
        registry::{Registry, has_a_process, is_needed_by_every_turn},
        scope::Scope,
        task::{State, Supervisor},
    },
    synaps::variables,
};

/// How long a reload waits for the processes of a revoked extension to end.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);

/// Brings extensions' processes in line with their files, grants and variables.
pub(crate) struct Reloader {
    pub(crate) registry: Arc<Registry>,
    pub(crate) gate: Arc<Gate>,
    pub(crate) inspector: Inspector,
}

impl Reloader {
    pub(crate) async fn reload(
        &self,
        only: Option<&str>,
        env: Option<&Environment>,
    ) -> Result<Reloaded, HostError> {
        let ids = match only {
            Some(id) if self.registry.is_known(id) => vec![id.to_owned()],
            Some(id) => return Err(HostError::NoExtension(id.to_owned())),
            None => self.registry.granted(|_| true)?,
        };
        let results = join_all(ids.iter().map(|id| self.reload_one(id, only.is_some(), env))).await;
        let mut reloaded = Reloaded::default();
        for (id, result) in ids.iter().zip(results) {
            if let Err(error) = result {
                reloaded.failed.push(Unavailable::new(id, error));
            }
        }
        reloaded.extensions = self.inspector.list(only, Scope::NONE).await;
        Ok(reloaded)
    }

    pub(crate) fn fill_in_variables(&self, env: &Environment) {
        let Ok(trust) = self.gate.trust() else { return };
        for (id, grant) in &trust.grants {
            let (extension, _) = self.registry.supervised(id);
            if extension.origin() == Origin::Config {
                let known = extension.environment(grant, &Environment::default());
                let offered = variables::relevant(env, id, &grant.access.secrets);
                extension.add_client_env(
                    &offered.iter().filter(|(name, _)| known.get(name).is_none()).collect(),
                );
            }
        }
    }

    /// `is_named` says that the user asked for this extension, and not for all. It is then started
    /// even if nothing needs it yet, and it is an error if it is disabled.
    async fn reload_one(
        &self,
        id: &str,
        is_named: bool,
        env: Option<&Environment>,
    ) -> Result<(), HostError> {
        let (extension, mut supervisors) = self.registry.supervised(id);
        let grant = match self.gate.check(id, None) {
            Ok(grant) => grant,
            Err(Refusal::Disabled { .. } | Refusal::Forbidden(_)) if !is_named => return Ok(()),
            Err(refusal) => {
                extension.recheck_trust.notify_waiters();
                // One that is also disabled is refused for that.
                let has_no_grant = self.gate.trust().is_ok_and(|it| !it.grants.contains_key(id));
                if has_no_grant && !self.gate.is_bundled(id) {
                    let _ = timeout(KILL_TIMEOUT, extension.processes.wait()).await;
                    extension.clear_client_env();
                }
                return Err(refusal.into());
            }
        };
        if let (Some(env), Some(grant)) = (env, &grant) {
            extension.add_client_env(&variables::relevant(env, id, &grant.access.secrets));
        }

        supervisors.retain(|supervisor| !matches!(supervisor.state(), State::Stopped));
        let should_run = is_named && has_a_process(grant.as_ref())
            || grant.as_ref().is_some_and(is_needed_by_every_turn);
        if supervisors.is_empty() && should_run {
            supervisors.push(self.registry.trusted(id, None, Scope::NONE)?.supervisor);
        }
        for started in join_all(supervisors.iter().map(Supervisor::reload)).await {
            match started {
                Ok(_) | Err(HostError::Sidecar { fault: Fault::OnlyText, .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
