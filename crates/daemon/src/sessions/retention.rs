//! Deleting old sessions and old spilled output, if the config asks for that.

use std::{
    fs,
    num::NonZeroU16,
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use super::Sessions;
use crate::api::ApiError;

const EVERY: Duration = Duration::from_hours(1);

impl Sessions {
    pub(crate) async fn keep_pruning(self: &Arc<Self>) {
        loop {
            if let Err(error) = self.prune_sessions().await {
                tracing::warn!(%error, "cannot delete old sessions");
            }
            if self.config().retention.spill_days.is_some() {
                let sessions = self.clone();
                let _ = tokio::task::spawn_blocking(move || sessions.prune_spills()).await;
            }
            let _ = tokio::time::timeout(EVERY, self.reconfigured.notified()).await;
        }
    }

    /// Deleting many takes a while. A user may come back to one meanwhile, or change the setting.
    async fn prune_sessions(&self) -> Result<(), ApiError> {
        let cutoff = || self.config().retention.sessions_days.map(ago);
        let Some(since) = cutoff() else { return Ok(()) };
        let mut count = 0;
        for id in self.store.unused_since(since, None).await? {
            let Some(since) = cutoff() else { break };
            if self.store.unused_since(since, Some(id.clone())).await?.is_empty()
                || self.store.family(&id).await?.iter().any(|id| self.is_open(id))
            {
                continue;
            }
            match self.delete(&id).await {
                Ok(ended) => {
                    tracing::info!(session = id, "deleted as unused");
                    count += 1;
                    for ended in ended {
                        self.end(ended).await;
                    }
                }
                Err(ApiError::SessionActive | ApiError::NoSession) => {}
                Err(error) => return Err(error),
            }
        }
        if count > 0 {
            tracing::info!(count, "deleted old sessions");
        }
        Ok(())
    }

    fn prune_spills(&self) {
        let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
        let is_idle_session = |entry: &fs::DirEntry| {
            // A link is not followed: what it leads to is the user's.
            entry.file_type().is_ok_and(|kind| kind.is_dir())
                && !self.is_open(&entry.file_name().to_string_lossy())
        };
        let folders = entries(&self.home.spills()).filter(is_idle_session);
        let mut count = 0;
        for file in folders.flat_map(|folder| entries(&folder.path())) {
            let Some(since) = self.config().retention.spill_days.map(ago) else { break };
            let written = file.metadata().and_then(|meta| meta.modified());
            if written.is_ok_and(|at| at < since) && fs::remove_file(file.path()).is_ok() {
                count += 1;
            }
        }
        if count > 0 {
            tracing::info!(count, "deleted old spilled output");
        }
    }

    /// Whether it has a turn or a subscriber.
    fn is_open(&self, id: &str) -> bool {
        self.open.lock().contains_key(id)
    }
}

fn ago(days: NonZeroU16) -> SystemTime {
    SystemTime::now() - Duration::from_hours(24) * days.get().into()
}
