//! The gate and the store, opened together because the store keeps the audit log's checkpoint.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use tokio_util::task::TaskTracker;
use turnhouse_gate::{
    Gate,
    audit::{Checkpoint, Durability, Writer},
    trust::Trust,
};
use turnhouse_home::{Home, HomeError, IsAlone};
use turnhouse_store::{Store, StoreError};

const SETTLE_AFTER: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum RecordsError {
    #[error(transparent)]
    Home(#[from] HomeError),
    #[error("cannot set up {}: {source}", path.display())]
    SetUp { path: PathBuf, source: io::Error },
}

pub struct Records {
    pub gate: Arc<Gate>,
    /// As the store had it when it was opened.
    pub checkpoint: Result<Option<Checkpoint>, StoreError>,
    /// A broken store must not keep the user from revoking a grant.
    pub(crate) store: Result<Store, StoreError>,
    /// Counts the turns and the calls that write to them.
    pub(crate) work: TaskTracker,
}

impl Records {
    pub async fn open(
        home: &Home,
        bundled: &'static [&'static str],
        writer: Writer,
    ) -> Result<Self, RecordsError> {
        home.create()?;
        let set_up = |path| |source| RecordsError::SetUp { path, source };
        Trust::create_if_new(home).map_err(set_up(home.trust_file()))?;
        let work = TaskTracker::new();
        let counted = work.clone();
        let is_alone: IsAlone = Arc::new(move || counted.len() <= 1);
        let store = Store::open(&home.sessions_db(), is_alone.clone());
        let checkpoint = async { store.clone()?.checkpoint().await }.await;
        let gate = Gate::open(home, bundled, writer, checkpoint.clone().ok().flatten(), is_alone);
        Ok(Self { gate: gate.map_err(set_up(home.audit_log()))?.into(), checkpoint, store, work })
    }

    /// Waits for the audit log to reach the disk, and checkpoints its head.
    pub async fn settle(&self) {
        if self.gate.flush(Durability::Synced).await.is_ok() {
            self.save_checkpoint().await;
        }
    }

    /// Settles soon after each record, and once for all that come meanwhile.
    pub(crate) async fn keep_checkpoints(&self) {
        let mut checkpoints = self.gate.checkpoints();
        loop {
            tokio::select! {
                Ok(()) = checkpoints.changed() => {}
                () = self.gate.unsynced() => {}
            }
            tokio::time::sleep(SETTLE_AFTER).await;
            let _ = self.gate.flush(Durability::Synced).await;
            checkpoints.mark_unchanged();
            self.save_checkpoint().await;
        }
    }

    async fn save_checkpoint(&self) {
        let checkpoint = self.gate.checkpoints().borrow().clone();
        if let (Ok(store), Some(checkpoint)) = (&self.store, checkpoint)
            && let Err(error) = store.save_checkpoint(checkpoint.head.seq, &checkpoint).await
        {
            tracing::warn!(%error, "cannot checkpoint the audit log");
        }
    }
}
