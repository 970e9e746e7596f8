//! Telling the user how extensions are, and reloading them.

use std::{sync::atomic::Ordering, time::Duration};

use futures_util::future::join_all;
use turnhouse_gate::Refusal;
use turnhouse_protocol::api::{
    Environment, ExtensionDetails, ExtensionInfo, ExtensionState, Reloaded, Unavailable,
};

use crate::{
    Fault, Host, HostError, Scope, config,
    extension::Extension,
    host::{Origin, is_needed_by_every_turn},
    launch::Launch,
    manifest::{self, Manifest},
    supervisor::{State, Supervisor},
};

const KILL_PATIENCE: Duration = Duration::from_secs(10);

impl Host {
    pub async fn extensions(&self) -> Vec<ExtensionInfo> {
        self.describe_all(None).await
    }

    /// Describing an extension hashes its folder, so `only` is applied first.
    async fn describe_all(&self, only: Option<&str>) -> Vec<ExtensionInfo> {
        let bundled = self.context.bundled.iter().map(|id| (id.to_string(), Origin::Bundled));
        let installed =
            manifest::installed(&self.context.home).into_iter().map(|id| (id, Origin::Folder));
        let settings = self.context.settings.load_full();
        let servers = settings.plugins.iter().filter(|(_, plugin)| plugin.server.is_some());
        let servers = servers.map(|(id, _)| (id.clone(), Origin::Config));
        let wanted = bundled
            .chain(installed)
            .chain(servers)
            .filter(|(id, _)| only.is_none_or(|only| id == only));
        join_all(wanted.map(|(id, origin)| self.describe(id, origin))).await
    }

    /// With `start`, an extension that has not said what it has is started first.
    pub async fn details(&self, id: &str, start: bool) -> Result<ExtensionDetails, HostError> {
        if !self.context.exists(id) {
            return Err(HostError::NoExtension(id.to_owned()));
        }
        let trusted = self.trusted(id, None, Scope::NONE).ok();
        if let Some(trusted) = trusted.as_ref().filter(|_| start) {
            // A failure is on record in the details.
            let _ = trusted.catalogue(Scope::NONE).await;
        }
        let (extension, _) = self.supervised(id);
        let mut details = ExtensionDetails::default();
        details.info = self.describe(id.to_owned(), extension.origin()).await;
        details.folder =
            (extension.origin() == Origin::Folder).then(|| self.context.home.extensions().join(id));
        if let Ok(Some(manifest @ Manifest { server: None, .. })) = extension.manifest() {
            (details.protocol_version, details.commands) =
                (Some(manifest.protocol as u32), manifest.commands);
        }
        if let Some(catalogue) =
            trusted.and_then(|trusted| trusted.supervisor.catalogue_under(trusted.grant.as_ref()))
        {
            details.providers =
                catalogue.providers.iter().map(|provider| provider.id.clone()).collect();
            details.tools = catalogue.tools.load().iter().map(|tool| tool.name.clone()).collect();
        }
        details.starts = extension.starts.load(Ordering::Relaxed);
        details.last_failure = extension.last_failure.lock().clone().map(Into::into);
        details.stray_output = extension.logbook.stray_sample();
        details.denial =
            extension.logbook.denial().filter(|_| details.info.sandboxed && !details.info.bundled);
        details.log = extension.logbook.text();
        Ok(details)
    }

    /// Brings one extension's processes, or every extension's, in line with its files and grant.
    pub async fn reload(
        &self,
        id: Option<&str>,
        env: Option<&Environment>,
    ) -> Result<Reloaded, HostError> {
        let ids = match id {
            Some(id) if self.is_known(id) => vec![id.to_owned()],
            Some(id) => return Err(HostError::NoExtension(id.to_owned())),
            None => self.granted(|_| true)?,
        };
        let results =
            join_all(ids.iter().map(|each| self.reload_one(each, id.is_some(), env))).await;
        let mut reloaded = Reloaded::default();
        let failures = ids
            .iter()
            .zip(results)
            .filter_map(|(id, result)| Some(Unavailable::new(id, result.err()?)));
        reloaded.failed = failures.collect();
        reloaded.extensions = self.describe_all(id).await;
        Ok(reloaded)
    }

    /// Gives granted MCP servers the variables that they lack. Only a reload replaces one.
    pub fn supply(&self, env: &Environment) {
        let Ok(trust) = self.context.gate.trust() else { return };
        let is_server = |id: &str| self.context.origin(id) == Some(Origin::Config);
        for (id, grant) in trust.grants.iter().filter(|(id, _)| is_server(id)) {
            let (extension, _) = self.supervised(id);
            let (had, offered) =
                (extension.environment(grant), config::relevant(env, id, &grant.access.secrets));
            let lacking: Environment =
                offered.iter().filter(|(name, _)| had.get(name).is_none()).collect();
            let kept = &mut *extension.client_env.lock();
            *kept = kept.iter().chain(lacking.iter()).collect();
        }
    }

    async fn reload_one(
        &self,
        id: &str,
        by_name: bool,
        env: Option<&Environment>,
    ) -> Result<(), HostError> {
        let (extension, mut supervisors) = self.supervised(id);
        let grant = match self.context.gate.check(id, None) {
            Err(Refusal::Disabled { .. }) if !by_name => return Ok(()),
            Err(refusal) => {
                extension.recheck.notify_waiters();
                if matches!(refusal, Refusal::NoGrant(_)) {
                    let _ = tokio::time::timeout(KILL_PATIENCE, extension.processes.wait()).await;
                    *extension.client_env.lock() = Environment::default();
                }
                return Err(refusal.into());
            }
            Ok(grant) => grant,
        };
        if let (Some(env), Some(grant)) = (env, &grant) {
            let kept = &mut *extension.client_env.lock();
            *kept = kept
                .iter()
                .chain(config::relevant(env, id, &grant.access.secrets).iter())
                .collect();
        }
        supervisors.retain(|supervisor| !matches!(supervisor.state(), State::Stopped));
        if supervisors.is_empty()
            && (by_name || grant.as_ref().is_some_and(is_needed_by_every_turn))
        {
            supervisors.push(self.trusted(id, None, Scope::NONE)?.supervisor);
        }
        join_all(supervisors.iter().map(Supervisor::reload))
            .await
            .into_iter()
            .try_for_each(|started| started.map(drop))
    }

    async fn describe(&self, id: String, origin: Origin) -> ExtensionInfo {
        let mut info = ExtensionInfo::default();
        let (extension, supervisors) = self.supervised(&id);
        // What only has another's name does not have its processes.
        let supervisors = if origin == extension.origin() { supervisors } else { Vec::new() };
        for state in supervisors.iter().map(Supervisor::state) {
            (info.state, info.pid, info.error) = match state {
                State::Running(sidecar) if sidecar.process.is_usable() => {
                    (ExtensionState::Running, Some(sidecar.process.pid), None)
                }
                _ if info.pid.is_some() => continue,
                State::Starting { after, .. } => {
                    (ExtensionState::Starting, None, after.map(|after| after.to_string()))
                }
                State::Backoff { after, .. } => {
                    (ExtensionState::Backoff, None, Some(after.to_string()))
                }
                State::Running(_) | State::Stopped => continue,
            };
        }
        match self.would_be_sandboxed(&extension, origin).await {
            Ok(sandboxed) => info.sandboxed = sandboxed,
            Err(obstacle) => {
                info.state = match &obstacle {
                    HostError::Refused(Refusal::Disabled { .. }) => ExtensionState::Disabled,
                    HostError::Refused(_)
                    | HostError::Sidecar { fault: Fault::Unconfinable { .. }, .. } => {
                        ExtensionState::Untrusted
                    }
                    _ => ExtensionState::Invalid,
                };
                info.error = Some(obstacle.to_string());
            }
        }
        (info.id, info.bundled, info.mcp) =
            (id, origin == Origin::Bundled, origin == Origin::Config);
        info
    }

    /// Goes through all that comes before a spawn. The error is what would stop one.
    async fn would_be_sandboxed(
        &self,
        extension: &Extension,
        origin: Origin,
    ) -> Result<bool, HostError> {
        let manifest = self.context.manifest(&extension.id, origin)?;
        let candidate = manifest.as_ref().map(Manifest::candidate).unwrap_or_default();
        let grant = self.context.gate.check_files(&extension.id, &candidate).await?;
        let launch = Launch::prepare(extension, manifest.as_ref().zip(grant.as_ref()), None);
        Ok(launch.map_err(|fault| extension.fault(fault, None))?.sandbox.is_some())
    }
}
