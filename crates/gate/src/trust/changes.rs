//! The user's changes to trust.json.
//!
//! A change that widens trust is recorded first, and fails if it cannot be. One that narrows trust
//! is made first, and holds even if it cannot be recorded.

use std::{fs, io, path::PathBuf, sync::Arc};

use turnhouse_home::{Durability, files};
use turnhouse_protocol::api::KeyToken;

use super::{
    file::{Disabled, Grant, Trust},
    keys::Key,
};
use crate::{
    audit::{
        record::{Record, TrustAction},
        this_user,
    },
    clock,
    error::{ChangeError, Recorded, Refusal},
    gate::Gate,
    glob::Glob,
    policy::enforce,
};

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
        enforce(self.policy()?.on_extension(id, &grant))?;
        let _lock = self.lock_trust()?;
        let (before, mut trust) = self.trust_to_change().await?;
        self.record_change(action, Some(id), Some(&grant)).await?;
        trust.grants.insert(id.to_owned(), grant);
        self.save(&trust).inspect(|()| self.note_recorded(&before, &trust))
    }

    /// Takes an extension's grant away.
    pub async fn revoke(&self, id: &str, actor: &str) -> Result<Recorded, ChangeError> {
        let _lock = self.lock_trust()?;
        let (before, mut trust) = self.trust_to_change().await?;
        trust.grants.remove(id).ok_or_else(|| ChangeError::NotGranted(id.to_owned()))?;
        self.save(&trust)?;
        let recorded = self.record_change_by(actor, TrustAction::Revoke, Some(id), None).await;
        Ok(recorded.inspect(|()| self.note_recorded(&before, &trust)))
    }

    /// Disables `target`, which is `plugin` or `plugin:provider`. Its grant stays.
    pub async fn disable(
        &self,
        target: &str,
        reason: Option<String>,
        actor: &str,
    ) -> Result<Recorded, ChangeError> {
        let _lock = self.lock_trust()?;
        let (before, mut trust) = self.trust_to_change().await?;
        trust.disabled.insert(target.to_owned(), Disabled::because(reason));
        self.save(&trust)?;
        let recorded = self.record_change_by(actor, TrustAction::Disable, Some(target), None).await;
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

    /// Makes a key for an application, and gives its token, which is kept nowhere.
    pub async fn create_key(
        &self,
        name: &str,
        models: Option<Vec<Glob>>,
    ) -> Result<KeyToken, ChangeError> {
        let _lock = self.lock_trust()?;
        let (before, mut trust) = self.trust_to_change().await?;
        let (key, token) = Key::generate(models);
        if trust.keys.insert(name.to_owned(), key).is_some() {
            return Err(ChangeError::KeyExists(name.to_owned()));
        }
        self.record_change(TrustAction::CreateKey, Some(name), None).await?;
        self.save(&trust)?;
        self.note_recorded(&before, &trust);
        Ok(token)
    }

    pub async fn revoke_key(&self, name: &str) -> Result<Recorded, ChangeError> {
        let _lock = self.lock_trust()?;
        let (before, mut trust) = self.trust_to_change().await?;
        trust.keys.remove(name).ok_or_else(|| ChangeError::NoSuchKey(name.to_owned()))?;
        self.save(&trust)?;
        let recorded = self.record_change(TrustAction::RevokeKey, Some(name), None).await;
        Ok(recorded.inspect(|()| self.note_recorded(&before, &trust)))
    }

    /// Starts anew with no grants and no keys. Returns where the old file went, if there was one.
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
        self.record_change_by(&this_user(), action, target, grant).await
    }

    async fn record_change_by(
        &self,
        actor: &str,
        action: TrustAction,
        target: Option<&str>,
        grant: Option<&Grant>,
    ) -> Recorded {
        let record = Record::Trust {
            action,
            actor: actor.into(),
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
