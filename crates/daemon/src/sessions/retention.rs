//! Deleting old sessions and old spilled output, if the config asks for that.

use std::{
    fs,
    num::NonZeroU16,
    path::Path,
    time::{Duration, SystemTime},
};

use super::Sessions;
use crate::api::ApiError;

const EVERY: Duration = Duration::from_hours(1);

impl Sessions {
    pub(crate) async fn keep_pruning(&self) {
        loop {
            let retention = self.config().retention;
            if let Some(days) = retention.sessions_days
                && let Err(error) = self.prune_sessions(ago(days)).await
            {
                tracing::warn!(%error, "cannot delete old sessions");
            }
            if let Some(days) = retention.spill_days {
                let folder = self.home.spills();
                let _ = tokio::task::spawn_blocking(move || prune_spills(&folder, ago(days))).await;
            }
            let _ = tokio::time::timeout(EVERY, self.reconfigured.notified()).await;
        }
    }

    async fn prune_sessions(&self, since: SystemTime) -> Result<(), ApiError> {
        let mut count = 0;
        for id in self.store.unused_since(since, None).await? {
            // Deleting many takes a while, and a user may come back to one meanwhile.
            let is_unused = !self.store.unused_since(since, Some(id.clone())).await?.is_empty();
            if !is_unused || self.open.lock().contains_key(&id) {
                continue;
            }
            match self.delete(&id).await {
                Ok(ended) => {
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
}

fn prune_spills(folder: &Path, since: SystemTime) {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    for file in entries(folder).flat_map(|session| entries(&session.path())) {
        if file.metadata().and_then(|meta| meta.modified()).is_ok_and(|written| written < since) {
            let _ = fs::remove_file(file.path());
        }
    }
}

fn ago(days: NonZeroU16) -> SystemTime {
    SystemTime::now() - Duration::from_hours(24) * days.get().into()
}
