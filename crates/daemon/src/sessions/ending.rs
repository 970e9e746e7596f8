//! For the `on_session_end` hook, a session ends when it is deleted, or when the daemon that it
//! ran a turn in stops.

use std::{path::PathBuf, sync::Arc};

use futures_util::{StreamExt, stream};
use turnhouse_host::Scope;
use turnhouse_protocol::Message;

use super::Sessions;

const AT_ONCE: usize = 8;
const MAX_USED: usize = 10_000;

pub(crate) struct Ended {
    id: String,
    workspace: Option<PathBuf>,
    transcript: Option<Vec<Arc<Message>>>,
}

impl Sessions {
    pub(crate) async fn end(&self, Ended { id, workspace, transcript }: Ended) {
        let scope = Scope { session_id: Some(&id), workspace: workspace.as_deref(), ..Scope::NONE };
        self.engine.host.on_session_end(transcript, scope).await;
    }

    /// All of them together get the time of one hook.
    pub(crate) async fn end_all(&self) {
        let used = stream::iter(std::mem::take(&mut *self.used.lock()));
        let told = used.for_each_concurrent(AT_ONCE, |id| async move {
            if let Some(ended) = self.ended_session(&id).await {
                self.end(ended).await;
            }
        });
        let _ = tokio::time::timeout(self.config().daemon.hook_ms.duration(), told).await;
    }

    pub(super) fn note_use(&self, id: &str) {
        if self.engine.host.watches_session_ends() {
            let mut used = self.used.lock();
            used.insert(id.to_owned());
            // Ids sort by age, and the time of one hook is not enough for more than these.
            if used.len() > MAX_USED {
                used.pop_first();
            }
        }
    }

    /// None if no hook would be told.
    pub(super) async fn ended_session(&self, id: &str) -> Option<Ended> {
        if !self.engine.host.watches_session_ends() {
            return None;
        }
        let session = self.session(id);
        let record = session.lock().await.ok()?.record().clone();
        let workspace =
            record.settings.cwd.canonicalize().ok().filter(|_| self.remote(&record).is_none());
        let transcript = self
            .histories
            .read(&self.store, id, record.last_seq)
            .await
            .ok()
            .map(|history| history.for_model(None));
        Some(Ended { id: id.to_owned(), workspace, transcript })
    }
}
