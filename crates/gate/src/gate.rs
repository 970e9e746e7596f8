//! The one place that decides whether an operation may go ahead, and puts it on record.

use std::{fs, io, path::PathBuf, sync::Arc};

use turnhouse_home::{Durability, Home, files};
use turnhouse_protocol::ErrorCode;

use crate::{
    audit::{
        log::Log,
        record::{
            Decision, Deleted, HookRef, HookStep, Intent, IntentOutcome, OutcomeKind, Record,
            ToolRecord, TrustAction, this_user,
        },
    },
    clock,
    edits::Unrecorded,
    error::{ChangeError, Recorded, Refusal},
    permit::{Action, CallPermit, Cleared, Operation, RequestPermit, SpawnPermit},
    step::Step,
    tool_permit::{ToolPermit, ToolScope},
    trust::{
        access::{Access, Sandbox},
        digest::DigestCheck,
        file::{Disabled, Grant, Pin, Trust, TrustCache},
    },
};

/// Checks operations against trust.json, records them in the audit log, and gives out permits.
///
/// It owns this process's end of the audit log, and guarantees three things:
/// - A permit exists only once its operation is on record. One for a spawn, a provider, a hook or a
///   command also needs trust.json to allow it.
/// - It fails closed: if a file that a permit depends on cannot be used, there is no permit.
/// - Each provider call that it admits gets exactly one outcome in the log, even after a crash.
pub struct Gate {
    pub(crate) home: Home,
    pub(crate) unrecorded: Unrecorded,
    pub(crate) log: Log,
    bundled: &'static [&'static str],
    trust: TrustCache,
    digests: DigestCheck,
    /// An extension that is being tried, with the grant that the user has agreed to and that is not stored yet.
    on_trial: Option<(String, Grant)>,
}

/// An extension as it is now, to be compared with its grant before it starts.
#[derive(Default)]
pub struct Candidate {
    /// The access that its manifest asks for.
    pub asks: Access,
    /// For an MCP server, which has no folder: the digest of its entry in the config.
    pub entry: Option<String>,
}

impl Gate {
    /// `bundled` names the sidecars that need no grant.
    pub fn new(home: &Home, bundled: &'static [&'static str], log: Log) -> Self {
        Self {
            home: home.clone(),
            unrecorded: Unrecorded::default(),
            log,
            bundled,
            trust: TrustCache::default(),
            digests: DigestCheck::default(),
            on_trial: None,
        }
    }

    /// A gate with the same log, which acts as if `id` had this grant. `home` has its files.
    pub fn trying(&self, home: &Home, id: &str, grant: Grant) -> Self {
        Self {
            on_trial: Some((id.to_owned(), grant)),
            ..Self::new(home, self.bundled, self.log.clone())
        }
    }

    /// trust.json as it is now. It is looked at each time, so an edit by any means holds at once.
    pub fn trust(&self) -> Result<Arc<Trust>, Refusal> {
        let path = self.home.trust_file();
        let read = self.trust.read(&path);
        let mut trust =
            read.map_err(|source| Refusal::TrustUnreadable { path, source: source.into() })?;
        if let Some((id, grant)) = self.on_trial.clone() {
            Arc::make_mut(&mut trust).grants.insert(id, grant);
        }
        Ok(trust)
    }

    /// Checks that a plugin, or one provider of it, may be used now, and records nothing. Returns
    /// its grant, or `None` for a bundled sidecar, which needs none.
    pub fn check(&self, plugin: &str, provider: Option<&str>) -> Result<Option<Grant>, Refusal> {
        let trust = self.trust()?;
        if let Some((target, reason)) = trust.disabled_entry(plugin, provider) {
            return Err(Refusal::Disabled { target, reason });
        }
        if self.bundled.contains(&plugin) {
            return Ok(None);
        }
        match trust.grants.get(plugin) {
            Some(grant) => Ok(Some(grant.clone())),
            None => Err(Refusal::NoGrant(plugin.to_owned())),
        }
    }

    /// As [`check`](Self::check), and also checks that the extension's files and what it asks for
    /// are still what the user granted.
    pub async fn check_files(&self, id: &str, now: &Candidate) -> Result<Option<Grant>, Refusal> {
        let Some(grant) = self.check(id, None)? else { return Ok(None) };
        if let Some(entry) = &now.entry {
            if grant.digest != Pin::Digest(entry.clone()) {
                return Err(Refusal::EntryChanged(id.to_owned()));
            }
        } else if let Pin::Digest(granted) = &grant.digest
            && !self.has_files(id, granted).await?
        {
            return Err(Refusal::Changed(id.to_owned()));
        }
        if !grant.access.covers(&now.asks) {
            return Err(Refusal::AsksForMore(id.to_owned()));
        }
        Ok(Some(grant))
    }

    /// The first step of a start: [`check_files`](Self::check_files), with a refusal recorded.
    pub async fn clear_spawn(&self, id: &str, now: &Candidate) -> Result<Cleared, Refusal> {
        let checked = self.check_files(id, now).await;
        if let Err(refusal) = &checked {
            let record = Record::Spawn {
                plugin_id: id.into(),
                decision: Decision::Deny,
                error_class: Some(refusal.code()),
                digest: None,
                sandbox: None,
            };
            // The refusal stands whether or not it can be recorded.
            let _ = self.record(record, Durability::Written).await;
        }
        checked.map(|grant| Cleared { id: id.to_owned(), grant })
    }

    /// The second step of a start: records it, with the sandbox that the process will run in.
    pub async fn admit_spawn(
        &self,
        cleared: Cleared,
        sandbox: Option<Sandbox>,
    ) -> Result<SpawnPermit, Refusal> {
        let digest = cleared.grant().map(|grant| grant.digest.clone());
        let record = Record::Spawn {
            plugin_id: cleared.id.clone(),
            decision: Decision::Allow,
            error_class: None,
            digest,
            sandbox: sandbox.clone(),
        };
        self.record(record, Durability::Synced).await?;
        Ok(SpawnPermit::new(cleared, sandbox))
    }

    /// Admits a provider call, once its intent and its turn's `step` are on disk.
    ///
    /// Wait for a slot in the sidecar first, and send the call at once: trust.json is not checked
    /// again, so a permit that waited in a queue could be stale.
    pub async fn admit(
        &self,
        call: Intent,
        step: Option<&dyn Step>,
    ) -> Result<CallPermit, Refusal> {
        self.record_edits().await;
        if let Err(refusal) = self.check(&call.plugin_id, Some(&call.provider_id)) {
            self.record_blocked(call, refusal.code()).await;
            return Err(refusal);
        }
        let outcome = self.log.reserve(Durability::Written).await;
        // The permit exists before the intent is sent, so that a caller who gives up while the
        // disk is busy still leaves an outcome.
        let permit = CallPermit::new(call.clone(), outcome, self.log.clone());
        let intent = Record::ProviderIntent(call);
        if let Err(refusal) = self.record_in(step, intent, Durability::Synced).await {
            permit.fail(refusal.code());
            return Err(refusal);
        }
        Ok(permit)
    }

    /// Admits a request for a provider's models.
    pub async fn admit_listing(
        &self,
        plugin: &str,
        provider: &str,
    ) -> Result<RequestPermit, Refusal> {
        self.check(plugin, Some(provider))?;
        let record =
            Record::ProviderListing { plugin_id: plugin.into(), provider_id: provider.into() };
        self.admit_request(plugin, Action::Listing { provider: provider.into() }, record, None)
            .await
    }

    /// Admits a command that the user runs in an extension.
    pub async fn admit_command(&self, plugin: &str) -> Result<RequestPermit, Refusal> {
        self.check(plugin, None)?;
        let record = Record::Command { plugin_id: plugin.into() };
        self.admit_request(plugin, Action::Command, record, None).await
    }

    /// Admits showing an event to an extension's hook.
    pub async fn admit_hook(
        &self,
        plugin: &str,
        event: &HookRef<'_>,
        step: Option<&dyn Step>,
    ) -> Result<RequestPermit, Refusal> {
        self.check(plugin, None)?;
        let record = event.record(plugin, HookStep::Shown);
        self.admit_request(plugin, Action::Hook(event.kind), record, step).await
    }

    /// Records what a hook did with an event that it was shown.
    pub async fn record_hook(
        &self,
        plugin: &str,
        event: &HookRef<'_>,
        action: HookStep,
    ) -> Result<(), Refusal> {
        self.record(event.record(plugin, action), Durability::Written).await
    }

    /// Records what `actor` has deleted. That may be to free the disk, so it stands even if this fails.
    pub async fn record_deletion(&self, what: Deleted, actor: &str) {
        let _ =
            self.record(Record::Deletion { what, actor: actor.into() }, Durability::Synced).await;
    }

    /// Records a provider call that was refused before it came to `admit`.
    pub async fn record_blocked(&self, call: Intent, why: ErrorCode) {
        self.record_edits().await;
        let outcome = IntentOutcome::new(OutcomeKind::Blocked, Some(why));
        // The refusal stands whether or not it can be recorded.
        let _ = self.record(Record::ProviderOutcome { call, outcome }, Durability::Written).await;
    }

    /// Puts an approved call on record, together with its turn's `step`. It waits for the disk, unless
    /// the tool is built in and changes nothing.
    pub async fn admit_tool(
        &self,
        record: ToolRecord,
        scope: ToolScope,
        step: Option<&dyn Step>,
    ) -> Result<ToolPermit, Refusal> {
        let is_harmless = scope.is_read_only && record.runtime_name.is_none();
        let durability = if is_harmless { Durability::Written } else { Durability::Synced };
        self.record_in(step, Record::Tool(record), durability).await?;
        Ok(ToolPermit(scope))
    }

    /// Records that a tool call may not run.
    pub async fn record_denial(
        &self,
        tool: ToolRecord,
        step: Option<&dyn Step>,
    ) -> Result<(), Refusal> {
        self.record_in(step, Record::Tool(tool), Durability::Written).await
    }

    /// Waits until every record so far has this durability, including those of dropped permits.
    pub async fn flush(&self, durability: Durability) -> Result<(), Refusal> {
        self.log.flush(durability).await.map_err(|error| self.audit_unavailable(error))
    }

    /// From now on a dropped permit records `interrupted`, not `canceled`.
    pub fn begin_shutdown(&self) {
        self.log.begin_closing();
    }

    async fn has_files(&self, id: &str, digest: &str) -> Result<bool, Refusal> {
        let matches = self.digests.matches(&self.home.extension(id), digest).await;
        matches.map_err(|source| Refusal::Uncheckable { id: id.to_owned(), source: source.into() })
    }

    async fn admit_request(
        &self,
        plugin: &str,
        action: Action,
        record: Record,
        step: Option<&dyn Step>,
    ) -> Result<RequestPermit, Refusal> {
        self.record_in(step, record, Durability::Synced).await?;
        Ok(RequestPermit::new(Operation::new(plugin, action)))
    }

    pub(crate) async fn record(
        &self,
        record: Record,
        durability: Durability,
    ) -> Result<(), Refusal> {
        self.record_in(None, record, durability).await
    }

    /// Commits a record: with the events of its turn's step, or else by itself.
    async fn record_in(
        &self,
        step: Option<&dyn Step>,
        record: Record,
        durability: Durability,
    ) -> Result<(), Refusal> {
        let written = self.log.reserve(durability).await.queue(record);
        match step {
            Some(step) => {
                step.commit(durability).await.map_err(|error| Refusal::Uncommitted(error.into()))?
            }
            None => self.log.commit(),
        }
        written.await.map_err(|error| self.audit_unavailable(error))
    }

    fn audit_unavailable(&self, source: Arc<io::Error>) -> Refusal {
        Refusal::AuditUnavailable { path: self.home.audit_log(), source }
    }
}

/// The user's changes to trust.json.
///
/// A change that widens trust is recorded first, and fails if it cannot be. One that narrows trust
/// is made first, and holds even if it cannot be recorded.
impl Gate {
    /// Gives an extension a grant, in place of any that it had.
    pub async fn grant(&self, id: &str, grant: Grant) -> Result<(), ChangeError> {
        self.set_grant(TrustAction::Grant, id, grant).await
    }

    /// As [`grant`](Self::grant), for the version that an update replaced.
    pub async fn roll_back(&self, id: &str, grant: Grant) -> Result<(), ChangeError> {
        self.set_grant(TrustAction::Rollback, id, grant).await
    }

    async fn set_grant(
        &self,
        action: TrustAction,
        id: &str,
        grant: Grant,
    ) -> Result<(), ChangeError> {
        let _lock = self.lock_trust()?;
        let (before, mut trust) = self.trust_to_change().await?;
        self.record_change(action, Some(id), Some(&grant)).await?;
        trust.grants.insert(id.to_owned(), grant);
        self.save(&trust).inspect(|()| self.note_recorded(&before, &trust))
    }

    /// Takes an extension's grant away.
    pub async fn revoke(&self, id: &str) -> Result<Recorded, ChangeError> {
        let _lock = self.lock_trust()?;
        let (before, mut trust) = self.trust_to_change().await?;
        trust.grants.remove(id).ok_or_else(|| ChangeError::NotGranted(id.to_owned()))?;
        self.save(&trust)?;
        let recorded = self.record_change(TrustAction::Revoke, Some(id), None).await;
        Ok(recorded.inspect(|()| self.note_recorded(&before, &trust)))
    }

    /// Disables `target`, which is `plugin` or `plugin:provider`. Its grant stays.
    pub async fn disable(
        &self,
        target: &str,
        reason: Option<String>,
    ) -> Result<Recorded, ChangeError> {
        let _lock = self.lock_trust()?;
        let (before, mut trust) = self.trust_to_change().await?;
        trust.disabled.insert(target.to_owned(), Disabled::because(reason));
        self.save(&trust)?;
        let recorded = self.record_change(TrustAction::Disable, Some(target), None).await;
        Ok(recorded.inspect(|()| self.note_recorded(&before, &trust)))
    }

    /// Enables `target` again, and returns whether it had been disabled.
    pub async fn enable(&self, target: &str) -> Result<bool, ChangeError> {
        let _lock = self.lock_trust()?;
        let (before, mut trust) = self.trust_to_change().await?;
        if trust.disabled.remove(target).is_none() {
            return Ok(false);
        }
        self.record_change(TrustAction::Enable, Some(target), None).await?;
        self.save(&trust)?;
        self.note_recorded(&before, &trust);
        Ok(true)
    }

    /// Starts anew with no grants. Returns where the old file went, if there was one.
    pub async fn reset(&self) -> Result<Option<PathBuf>, ChangeError> {
        let _lock = self.lock_trust()?;
        // It may be reset because it cannot be read.
        let _ = self.trust_to_change().await;
        self.record_change(TrustAction::Reset, None, None).await?;
        let path = self.home.trust_file();
        let aside = path.with_extension(format!("{}.json", files::stamp()));
        let aside = match fs::rename(&path, &aside) {
            Ok(()) => Some(aside),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(source) => return Err(ChangeError::Write { path, source }),
        };
        self.save(&Trust::default())?;
        self.note_reset();
        Ok(aside)
    }

    async fn record_change(
        &self,
        action: TrustAction,
        target: Option<&str>,
        grant: Option<&Grant>,
    ) -> Recorded {
        let record = Record::Trust {
            action,
            actor: this_user(),
            changed: Vec::new(),
            target: target.map(str::to_owned),
            digest: grant.map(|grant| grant.digest.clone()),
            source: grant.and_then(|grant| grant.source.clone()),
        };
        self.record(record, Durability::Synced).await
    }

    /// Gives it as it is, and a copy to change. An edit by hand goes on record first,
    /// so that it does not pass as part of this change.
    async fn trust_to_change(&self) -> Result<(Arc<Trust>, Trust), Refusal> {
        let trust = self.trust()?;
        self.record_trust(&trust).await;
        Ok((trust.clone(), Arc::unwrap_or_clone(trust)))
    }

    fn lock_trust(&self) -> Result<fs::File, ChangeError> {
        files::lock(&self.home.lock_file("trust"), clock::LOCK_TIMEOUT)
            .map_err(|error| self.trust_unwritable(error))
    }

    fn save(&self, trust: &Trust) -> Result<(), ChangeError> {
        trust.write(&self.home.trust_file()).map_err(|error| self.trust_unwritable(error))
    }

    fn trust_unwritable(&self, source: io::Error) -> ChangeError {
        ChangeError::Write { path: self.home.trust_file(), source }
    }
}
