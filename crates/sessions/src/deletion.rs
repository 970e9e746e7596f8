//! What is left to do once sessions are deleted.

use std::sync::Arc;

use futures_util::future::{join, join_all};
use turnhouse_home::Home;
use turnhouse_store::Store;
use turnhouse_workspace::{Undo, session::ShellHandle};

use crate::end_hooks::SessionEnd;

/// Sessions that nothing can reach any more, though their text is still in the files.
#[must_use]
pub struct Deletion {
    pub(crate) home: Home,
    pub(crate) store: Store,
    pub(crate) undo: Arc<Undo>,
    /// Each before its parent.
    pub(crate) ids: Vec<String>,
    pub(crate) ends: Vec<SessionEnd>,
    pub(crate) shells: Vec<ShellHandle>,
}

impl Deletion {
    /// Ends their commands, tells the hooks, and takes the sessions off the disk. If that is cut short, the next start
    /// finishes it.
    pub async fn complete(self) {
        let Self { home, store, undo, ids, ends, shells } = self;
        join_all(shells.iter().map(ShellHandle::end)).await;
        let purged = async {
            let own_ids = ids.clone();
            let remove = move || {
                own_ids.iter().for_each(|id| drop(std::fs::remove_dir_all(home.spill(id))));
                own_ids.iter().for_each(|id| turnhouse_capture::store::forget(&home, id));
                if let Err(error) = undo.forget(&own_ids) {
                    tracing::error!(%error, "cannot drop the copies of deleted sessions' files before they expire");
                }
            };
            let _ = tokio::task::spawn_blocking(remove).await;
            if let Err(error) = store.purge(ids).await {
                tracing::error!(%error, "cannot take deleted sessions off the disk before the next start");
            }
        };
        join(purged, join_all(ends.into_iter().map(SessionEnd::tell_hooks))).await;
    }
}
