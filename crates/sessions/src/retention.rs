//! Deleting old sessions and old spilled output, if the config asks for that, and old copies of files.

use std::{
    fs,
    num::NonZeroU16,
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use crate::{error::SessionError, sessions::Sessions};

const EVERY: Duration = Duration::from_hours(1);

/// Prunes now, each hour, and whenever the config changes. It never returns.
pub async fn keep_pruning(sessions: &Arc<Sessions>) {
    loop {
        if let Err(error) = prune_sessions(sessions).await {
            tracing::warn!(%error, "cannot delete old sessions");
        }
        if sessions.config().retention().spill_days.is_some() {
            let sessions = sessions.clone();
            let _ = tokio::task::spawn_blocking(move || prune_spills(&sessions)).await;
        }
        if let Some(cutoff) = sessions.config().retention().sessions_days.map(ago) {
            let home = sessions.home.clone();
            let _ =
                tokio::task::spawn_blocking(move || turnhouse_capture::store::prune(&home, cutoff))
                    .await;
        }
        let undo = sessions.shells.undo().clone();
        if undo.is_in_use()
            && let Ok(Err(error)) = tokio::task::spawn_blocking(move || undo.prune()).await
        {
            tracing::warn!(%error, "cannot drop old copies of files");
        }
        let _ = tokio::time::timeout(EVERY, sessions.reconfigured.notified()).await;
    }
}

/// Deleting many takes a while. A user may come back to one meanwhile, or change the setting, so
/// both are checked again for each.
async fn prune_sessions(sessions: &Sessions) -> Result<(), SessionError> {
    let Sessions { store, open, .. } = sessions;
    let cutoff = || sessions.config().retention().sessions_days.map(ago);
    let Some(since) = cutoff() else { return Ok(()) };
    let mut count = 0;
    for id in store.unused_since(since, None).await? {
        let Some(since) = cutoff() else { break };
        let was_used = store.unused_since(since, Some(id.clone())).await?.is_empty();
        if was_used || store.family(&id).await?.iter().any(|id| open.get(id).is_some()) {
            continue;
        }
        match sessions.delete(&id.as_str().into(), "retention").await {
            Ok(deletion) => {
                tracing::info!(session = id, "deleted as unused");
                count += 1;
                deletion.complete().await;
            }
            Err(SessionError::SessionActive | SessionError::NoSession) => {}
            Err(error) => return Err(error),
        }
    }
    if count > 0 {
        tracing::info!(count, "deleted old sessions");
    }
    Ok(())
}

fn prune_spills(sessions: &Sessions) {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let is_idle_session = |entry: &fs::DirEntry| {
        // A link is not followed: what it leads to is the user's.
        entry.file_type().is_ok_and(|kind| kind.is_dir())
            && sessions.open.get(&entry.file_name().to_string_lossy()).is_none()
    };
    let folders = entries(&sessions.home.spills()).filter(is_idle_session);
    let mut count = 0;
    for file in folders.flat_map(|folder| entries(&folder.path())) {
        let Some(since) = sessions.config().retention().spill_days.map(ago) else { break };
        let written = file.metadata().and_then(|meta| meta.modified());
        if written.is_ok_and(|at| at < since) && fs::remove_file(file.path()).is_ok() {
            count += 1;
        }
    }
    if count > 0 {
        tracing::info!(count, "deleted old spilled output");
    }
}

fn ago(days: NonZeroU16) -> SystemTime {
    SystemTime::now() - Duration::from_hours(24) * days.get().into()
}
