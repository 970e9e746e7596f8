//! The one place that decides whether an operation may go ahead, and puts it on record.

use std::{io, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use turnhouse_home::{Durability, Home};

use crate::{
    audit::{
        log::Log,
        record::{Decision, Deleted, HookRef, HookStep, Record, ToolRecord},
    },
    budget::{Budget, LastUsed, SharedLedger, TeamLedger},
    edits::Unrecorded,
    error::Refusal,
    file_cache::FileCache,
    permit::{Action, Cleared, Operation, RequestPermit, SpawnPermit},
    policy::{Policy, PolicyFiles, RuleCheck, enforce},
    step::Step,
    tool_permit::{ToolPermit, ToolScope},
    trust::{
        access::{Access, Sandbox},
        digest::DigestCheck,
        file::{Grant, Pin, Trust},
    },
};

/// Checks operations against trust.json and the policy, records them in the audit log, and gives out permits.
///
/// It owns this process's end of the audit log, and guarantees three things:
/// - A permit exists only once its operation is on record. One for a spawn, a provider, a hook or a
///   command also needs trust.json and the policy to allow it.
/// - It fails closed: if a file that a permit depends on cannot be used, there is no permit.
/// - Each provider call that it admits gets exactly one outcome in the log, even after a crash.
pub struct Gate {
    pub(crate) home: Home,
    pub(crate) unrecorded: Unrecorded,
    pub(crate) log: Log,
    bundled: &'static [&'static str],
    trust: FileCache<Trust>,
    policy: PolicyFiles,
    terms: Mutex<Arc<Terms>>,
    pub(crate) ledger: OnceCell<SharedLedger>,
    pub(crate) team_used: LastUsed,
    digests: DigestCheck,
    /// An extension that is being tried, with the grant that the user has agreed to and that is not stored yet.
    on_trial: Option<(String, Grant)>,
}

/// What the gate is told of the config.
#[derive(Default)]
pub struct Terms {
    pub budgets: Vec<Budget>,
    /// Each endpoint's `plugin:provider`, with a base URL that it has.
    pub endpoints: Vec<(String, String)>,
    /// Set on a machine that is in a team.
    pub team: Option<Arc<dyn TeamLedger>>,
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
    pub fn new(
        home: &Home,
        bundled: &'static [&'static str],
        check_rule: RuleCheck,
        log: Log,
    ) -> Self {
        Self {
            home: home.clone(),
            unrecorded: Unrecorded::default(),
            log,
            bundled,
            trust: FileCache::default(),
            policy: PolicyFiles::new(home, check_rule),
            terms: Mutex::default(),
            ledger: OnceCell::new(),
            team_used: LastUsed::default(),
            digests: DigestCheck::default(),
            on_trial: None,
        }
    }

    /// A gate with the same log, which acts as if `id` had this grant. `home` has its files.
    pub fn trying(&self, home: &Home, id: &str, grant: Grant) -> Self {
        Self {
            on_trial: Some((id.to_owned(), grant)),
            ..Self::new(home, self.bundled, self.policy.check_rule, self.log.clone())
        }
    }

    /// trust.json as it is now. It is looked at each time, so an edit by any means holds at once.
    pub fn trust(&self) -> Result<Arc<Trust>, Refusal> {
        let path = self.home.trust_file();
        let read = self.trust.read(&path, Trust::parse);
        let mut trust =
            read.map_err(|source| Refusal::TrustUnreadable { path, source: source.into() })?;
        if let Some((id, grant)) = self.on_trial.clone() {
            Arc::make_mut(&mut trust).grants.insert(id, grant);
        }
        Ok(trust)
    }

    pub fn is_bundled(&self, plugin: &str) -> bool {
        self.bundled.contains(&plugin)
    }

    /// The policy as it is now.
    pub fn policy(&self) -> Result<Policy, Refusal> {
        self.policy.read(self.terms().team.is_some())
    }

    /// They hold from the next call.
    pub fn set_terms(&self, terms: Terms) {
        *self.terms.lock() = terms.into();
    }

    pub(crate) fn terms(&self) -> Arc<Terms> {
        self.terms.lock().clone()
    }

    /// Checks that a plugin, or one provider of it, may be used now, and records nothing. Returns
    /// its grant as the policy narrows it, or `None` for a bundled sidecar, which needs none.
    pub fn check(&self, plugin: &str, provider: Option<&str>) -> Result<Option<Grant>, Refusal> {
        self.check_against(&*self.trust()?, &self.policy()?, plugin, provider)
    }

    pub(crate) fn check_against(
        &self,
        trust: &Trust,
        policy: &Policy,
        plugin: &str,
        provider: Option<&str>,
    ) -> Result<Option<Grant>, Refusal> {
        if let Some((target, reason)) = trust.disabled_entry(plugin, provider) {
            return Err(Refusal::Disabled { target, reason });
        }
        if self.is_bundled(plugin) {
            return Ok(None);
        }
        enforce(policy.on_extension_named(plugin))?;
        let mut grant =
            trust.grants.get(plugin).cloned().ok_or_else(|| Refusal::NoGrant(plugin.to_owned()))?;
        enforce(policy.on_extension(plugin, &grant))?;
        grant.proxy_only = policy.proxy_requirement().is_some();
        Ok(Some(grant))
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

    /// Puts an approved call on record, together with its turn's `step`. It waits for the disk, unless
    /// the tool is built in and changes nothing.
    pub async fn admit_tool(
        &self,
        record: ToolRecord,
        scope: ToolScope,
        step: Option<&dyn Step>,
    ) -> Result<ToolPermit, Refusal> {
        self.policy()?;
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

    pub(crate) async fn admit_request(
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
    pub(crate) async fn record_in(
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
