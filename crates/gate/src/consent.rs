//! The user's changes to trust.json.
//!
//! What widens trust is recorded first, and fails if it cannot be. What narrows it is done first,
//! and holds even if it cannot be recorded.

use std::{fs, io, path::PathBuf, sync::Arc};

use turnhouse_home::files;

use crate::{
    Gate, Refusal,
    audit::{Durability, Record, TrustAction},
    trust::{Disabled, Grant, Pin, Trust},
};

#[derive(Debug, thiserror::Error)]
pub enum ChangeError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("cannot write {}: {source}", path.display())]
    Write { path: PathBuf, source: io::Error },
    #[error("{0} has no grant; `turnhouse trust list` shows those that have")]
    NotGranted(String),
}

/// Whether a change that was made also reached the audit log.
pub type Recorded = Result<(), Refusal>;

impl Gate {
    pub async fn grant(&self, id: &str, grant: Grant) -> Result<(), ChangeError> {
        let _lock = self.lock_trust()?;
        let mut trust = Arc::unwrap_or_clone(self.trust()?);
        self.record_change(TrustAction::Grant, Some(id), Some(grant.digest.clone())).await?;
        trust.grants.insert(id.to_owned(), grant);
        self.save(&trust)
    }

    pub async fn revoke(&self, id: &str) -> Result<Recorded, ChangeError> {
        let _lock = self.lock_trust()?;
        let mut trust = Arc::unwrap_or_clone(self.trust()?);
        trust.grants.remove(id).ok_or_else(|| ChangeError::NotGranted(id.to_owned()))?;
        self.save(&trust)?;
        Ok(self.record_change(TrustAction::Revoke, Some(id), None).await)
    }

    pub async fn disable(
        &self,
        target: &str,
        reason: Option<String>,
    ) -> Result<Recorded, ChangeError> {
        let _lock = self.lock_trust()?;
        let mut trust = Arc::unwrap_or_clone(self.trust()?);
        trust.disabled.insert(target.to_owned(), Disabled::because(reason));
        self.save(&trust)?;
        Ok(self.record_change(TrustAction::Disable, Some(target), None).await)
    }

    /// Returns whether it had been disabled.
    pub async fn enable(&self, target: &str) -> Result<bool, ChangeError> {
        let _lock = self.lock_trust()?;
        let mut trust = Arc::unwrap_or_clone(self.trust()?);
        if trust.disabled.remove(target).is_none() {
            return Ok(false);
        }
        self.record_change(TrustAction::Enable, Some(target), None).await?;
        self.save(&trust).map(|()| true)
    }

    /// Starts anew with no grants. Returns where the old file went, if there was one.
    pub async fn reset(&self) -> Result<Option<PathBuf>, ChangeError> {
        let _lock = self.lock_trust()?;
        self.record_change(TrustAction::Reset, None, None).await?;
        let path = self.home.trust_file();
        let aside = path.with_extension(format!("{}.json", crate::file_stamp()));
        let aside = match fs::rename(&path, &aside) {
            Ok(()) => Some(aside),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(source) => return Err(ChangeError::Write { path, source }),
        };
        self.save(&Trust::default()).map(|()| aside)
    }

    async fn record_change(
        &self,
        action: TrustAction,
        target: Option<&str>,
        digest: Option<Pin>,
    ) -> Recorded {
        let record = Record::Trust { action, target: target.map(str::to_owned), digest };
        self.record(record, Durability::Synced).await
    }

    fn lock_trust(&self) -> Result<fs::File, ChangeError> {
        files::lock(&self.home.lock_file("trust"), crate::LOCK_PATIENCE)
            .map_err(|error| self.unwritable(error))
    }

    fn save(&self, trust: &Trust) -> Result<(), ChangeError> {
        trust.write(&self.home.trust_file()).map_err(|error| self.unwritable(error))
    }

    fn unwritable(&self, source: io::Error) -> ChangeError {
        ChangeError::Write { path: self.home.trust_file(), source }
    }
}
