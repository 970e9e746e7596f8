use std::{io, path::Path, sync::Arc};

use tokio::sync::watch;
use turnhouse_home::{Home, IsAlone};

use crate::{
    CallPermit, Cleared, Refusal, RequestPermit, SpawnPermit,
    audit::{
        self, Call, Checkpoint, Decision, Durability, HookRef, HookStep, Log, Outcome, OutcomeKind,
        Record, ToolRecord,
    },
    trust::{self, Access, Grant, Pin, Sandbox, Trust},
};

pub struct Gate {
    pub(crate) home: Home,
    pub(crate) log: Log,
    bundled: &'static [&'static str],
    trust: trust::Reader,
}

/// What an extension is about to be started as.
#[derive(Default)]
pub struct Candidate {
    pub asks: Access,
    /// The digest of its entry in the config, if it has that in place of a folder.
    pub entry: Option<String>,
}

impl Gate {
    /// `bundled` names the sidecars that need no grant.
    pub fn open(
        home: &Home,
        bundled: &'static [&'static str],
        writer: audit::Writer,
        checkpoint: Option<Checkpoint>,
        is_alone: IsAlone,
    ) -> io::Result<Self> {
        let log = Log::start(home, writer, checkpoint, is_alone)?;
        Ok(Self { home: home.clone(), log, bundled, trust: trust::Reader::default() })
    }

    /// trust.json as it is now. It is read each time, so an edit by any means holds at once.
    pub fn trust(&self) -> Result<Arc<Trust>, Refusal> {
        let path = self.home.trust_file();
        self.trust
            .read(&path)
            .map_err(|source| Refusal::TrustUnreadable { path, source: source.into() })
    }

    /// Whether a plugin, or one provider of it, may be used now. Gives the grant, if it needs one.
    pub fn check(&self, plugin: &str, provider: Option<&str>) -> Result<Option<Grant>, Refusal> {
        let trust = self.trust()?;
        if let Some((target, reason)) = trust.disabled_entry(plugin, provider) {
            return Err(Refusal::Disabled { target, reason });
        }
        if self.bundled.contains(&plugin) {
            return Ok(None);
        }
        trust
            .grants
            .get(plugin)
            .cloned()
            .map(Some)
            .ok_or_else(|| Refusal::NoGrant(plugin.to_owned()))
    }

    /// Whether an extension's folder or entry, and what it asks for, are what was granted.
    pub async fn check_files(&self, id: &str, now: &Candidate) -> Result<Option<Grant>, Refusal> {
        let Some(grant) = self.check(id, None)? else { return Ok(None) };
        if let Some(entry) = &now.entry {
            if grant.digest != Pin::Digest(entry.clone()) {
                return Err(Refusal::EntryChanged(id.to_owned()));
            }
        } else if let Pin::Digest(granted) = &grant.digest
            && *granted != digest(id, &self.home.extensions().join(id)).await?
        {
            return Err(Refusal::Changed(id.to_owned()));
        }
        if !grant.access.covers(&now.asks) {
            return Err(Refusal::AsksForMore(id.to_owned()));
        }
        Ok(Some(grant))
    }

    /// As `check_files`, for a start that is really meant, so a refusal goes on record.
    pub async fn clear_spawn(&self, id: &str, now: &Candidate) -> Result<Cleared, Refusal> {
        let checked = self.check_files(id, now).await;
        if let Err(refusal) = &checked {
            let (decision, error_class) = (Decision::Deny, Some(refusal.code()));
            let record = Record::Spawn {
                plugin_id: id.into(),
                decision,
                error_class,
                digest: None,
                sandbox: None,
            };
            let _ = self.record(record, Durability::Written).await;
        }
        checked.map(|grant| Cleared { id: id.to_owned(), grant })
    }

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
            sandbox,
        };
        self.record(record, Durability::Synced).await.map(|()| SpawnPermit(cleared))
    }

    /// Call this once the sidecar has room for the call, and send it at once.
    pub async fn admit(&self, call: Call) -> Result<CallPermit, Refusal> {
        if let Err(refusal) = self.check(&call.plugin_id, Some(&call.provider_id)) {
            self.record_blocked(call, &refusal).await;
            return Err(refusal);
        }
        let intent = self.log.promise(Durability::Synced).await;
        let outcome = self.log.promise(Durability::Written).await;
        // The permit exists before the intent is sent, so that a caller who gives up while the
        // disk is busy still leaves an outcome.
        let permit = CallPermit::new(call.clone(), outcome);
        match intent
            .keep(Record::ProviderIntent(call))
            .await
            .map_err(|error| self.unavailable(error))
        {
            Ok(()) => Ok(permit),
            Err(refusal) => {
                permit.fail(refusal.code()).await;
                Err(refusal)
            }
        }
    }

    pub async fn admit_listing(
        &self,
        plugin: &str,
        provider: &str,
    ) -> Result<RequestPermit, Refusal> {
        let record =
            Record::ProviderListing { plugin_id: plugin.into(), provider_id: provider.into() };
        self.admit_request(plugin, Some(provider), record).await
    }

    pub async fn admit_command(&self, plugin: &str) -> Result<RequestPermit, Refusal> {
        self.admit_request(plugin, None, Record::Command { plugin_id: plugin.into() }).await
    }

    pub async fn admit_hook(
        &self,
        plugin: &str,
        event: &HookRef<'_>,
    ) -> Result<RequestPermit, Refusal> {
        self.admit_request(plugin, None, event.record(plugin, HookStep::Shown)).await
    }

    pub async fn record_hook(
        &self,
        plugin: &str,
        event: &HookRef<'_>,
        step: HookStep,
    ) -> Result<(), Refusal> {
        self.record(event.record(plugin, step), Durability::Written).await
    }

    async fn admit_request(
        &self,
        plugin: &str,
        provider: Option<&str>,
        record: Record,
    ) -> Result<RequestPermit, Refusal> {
        self.check(plugin, provider)?;
        self.record(record, Durability::Synced).await.map(|()| RequestPermit(()))
    }

    /// Records a provider call that was refused before it came to `admit`.
    pub async fn record_blocked(&self, call: Call, refusal: &Refusal) {
        let outcome = Outcome::new(OutcomeKind::Blocked, Some(refusal.code()));
        // The refusal stands whether or not it can be recorded.
        let _ = self.record(Record::ProviderOutcome { call, outcome }, Durability::Written).await;
    }

    pub async fn record_tool(
        &self,
        tool: ToolRecord,
        durability: Durability,
    ) -> Result<(), Refusal> {
        self.record(Record::Tool(tool), durability).await
    }

    /// Waits for every record so far, those of dropped permits too.
    pub async fn flush(&self, durability: Durability) -> Result<(), Refusal> {
        self.log.flush(durability).await.map_err(|error| self.unavailable(error))
    }

    /// From now on a dropped permit records `interrupted`, not `canceled`.
    pub fn begin_shutdown(&self) {
        self.log.begin_closing();
    }

    /// Resolves once there are records that nobody has waited for the disk for.
    pub async fn unsynced(&self) {
        self.log.unsynced().await;
    }

    /// The log's head each time it reaches the disk, for the store to keep.
    pub fn checkpoints(&self) -> watch::Receiver<Option<Checkpoint>> {
        self.log.checkpoints()
    }

    pub(crate) async fn record(
        &self,
        record: Record,
        durability: Durability,
    ) -> Result<(), Refusal> {
        self.log
            .promise(durability)
            .await
            .keep(record)
            .await
            .map_err(|error| self.unavailable(error))
    }

    fn unavailable(&self, source: Arc<io::Error>) -> Refusal {
        Refusal::AuditUnavailable { path: self.home.audit_log(), source }
    }
}

async fn digest(id: &str, folder: &Path) -> Result<String, Refusal> {
    let digest = trust::digest(folder).await;
    digest.map_err(|source| Refusal::Uncheckable { id: id.to_owned(), source: source.into() })
}
