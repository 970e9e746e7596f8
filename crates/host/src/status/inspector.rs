//! Describing extensions to the user.

use std::sync::{Arc, atomic::Ordering};

use futures_util::future::join_all;
use turnhouse_gate::{Gate, Refusal};
use turnhouse_home::Home;
use turnhouse_protocol::api::{ExtensionDetails, ExtensionInfo, ExtensionState};

use super::terms;
use crate::{
    discovery::{
        Discovery, Origin,
        manifest::{Manifest, Runs},
    },
    error::{Fault, HostError},
    extension::Extension,
    launch::{Launch, instance::Instance},
    supervisor::{
        registry::Registry,
        scope::Scope,
        task::{State, Supervisor},
    },
};

/// Reports each extension's state, and what would stop it from starting.
#[derive(Clone)]
pub(crate) struct Inspector {
    pub(crate) registry: Arc<Registry>,
    pub(crate) discovery: Discovery,
    pub(crate) gate: Arc<Gate>,
    pub(crate) home: Home,
}

impl Inspector {
    /// Describes every extension, or those with the id `only`. Describing one hashes its folder.
    pub(crate) async fn list(&self, only: Option<&str>, scope: Scope<'_>) -> Vec<ExtensionInfo> {
        let all = self.discovery.all().into_iter();
        let wanted = all.filter(|(id, _)| only.is_none_or(|only| id == only));
        join_all(wanted.map(|(id, origin)| self.describe(id, origin, scope))).await
    }

    pub(crate) async fn details(
        &self,
        id: &str,
        start: bool,
        scope: Scope<'_>,
    ) -> Result<ExtensionDetails, HostError> {
        if !self.discovery.exists(id) {
            return Err(HostError::NoExtension(id.to_owned()));
        }
        let trusted = self.registry.trusted(id, None, scope).ok();
        if start && let Some(trusted) = trusted.as_ref().filter(|it| it.has_a_process()) {
            // A failure shows below, as `last_failure`.
            let _ = trusted.registration(scope).await;
        }

        let (extension, _) = self.registry.supervised(id);
        let origin = extension.origin();
        let mut details = ExtensionDetails::default();
        details.info = self.describe(id.to_owned(), origin, scope).await;
        if origin == Origin::Folder {
            details.folder = Some(self.home.extension(id));
            if let Ok(Some(manifest)) = extension.manifest(origin) {
                details.protocol_version =
                    (manifest.runs == Runs::Program).then_some(manifest.protocol as u32);
                details.commands = manifest.commands;
            }
        }
        if let Some(registration) = trusted.and_then(|trusted| trusted.known_registration()) {
            details.providers =
                registration.providers.iter().map(|provider| provider.id.clone()).collect();
            details.tools =
                registration.tools.load().iter().map(|tool| tool.name.clone()).collect();
        }
        details.starts = extension.starts.load(Ordering::Relaxed);
        details.last_failure = extension.last_failure.lock().clone().map(Into::into);
        details.stray_output = extension.log.stray_sample();
        if details.info.sandboxed && !details.info.bundled {
            details.denial = extension.log.denial();
        }
        details.log = extension.log.text();
        // If trust.json cannot be read, `error` says so.
        details.granted =
            self.gate.trust().ok().and_then(|trust| trust.grants.get(id).map(terms::granted));
        Ok(details)
    }

    async fn describe(&self, id: String, origin: Origin, scope: Scope<'_>) -> ExtensionInfo {
        let (extension, supervisors) = self.registry.supervised(&id);
        let mut info = ExtensionInfo::default();
        info.id = id;
        info.bundled = origin == Origin::Bundled;
        info.mcp = origin == Origin::Config;
        // If two extensions have this id, the processes belong to the one that the id means.
        if origin == extension.origin() {
            describe_processes(&mut info, &supervisors);
        }
        match self.dry_run(&extension, origin, scope).await {
            Ok(launch) => info.sandboxed = launch.sandbox.is_some(),
            Err(HostError::Sidecar { fault: Fault::OnlyText, .. }) => info.sandboxed = true,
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
        info
    }

    /// Goes through all that comes before a spawn, and records nothing.
    async fn dry_run(
        &self,
        extension: &Extension,
        origin: Origin,
        scope: Scope<'_>,
    ) -> Result<Launch, HostError> {
        let manifest = extension.manifest(origin)?;
        let candidate = manifest.as_ref().map(Manifest::candidate).unwrap_or_default();
        let grant = self.gate.check_files(&extension.id, &candidate).await?;
        let brought =
            scope.env.zip(grant.as_ref()).map(|(env, grant)| extension.brought_by(env, grant));
        let instance = Instance { folder: None, brought: brought.unwrap_or_default() };
        Launch::prepare(extension, manifest.as_ref().zip(grant.as_ref()), &instance)
            .map_err(|fault| extension.fault(fault, None))
    }
}

/// Sums up an extension's processes. It counts as running if any one of them is.
fn describe_processes(info: &mut ExtensionInfo, supervisors: &[Supervisor]) {
    for supervisor in supervisors {
        match supervisor.state() {
            State::Running(sidecar) if sidecar.process.is_usable() => {
                info.state = ExtensionState::Running;
                info.pid = Some(sidecar.process.connection.pid);
                info.error = None;
                return;
            }
            State::Starting { after, .. } => {
                info.state = ExtensionState::Starting;
                info.error = after.map(|failure| failure.to_string());
            }
            State::Backoff { after, .. } => {
                info.state = ExtensionState::Backoff;
                info.error = Some(after.to_string());
            }
            State::Running(_) | State::Stopped => {}
        }
    }
}
