//! The `on_session_end` hook. For it, a session ends when it is deleted, or when a daemon that it
//! ran a turn in stops.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use parking_lot::Mutex;
use turnhouse_engine::SessionId;
use turnhouse_host::{Host, Scope};
use turnhouse_protocol::Message;

use crate::{config::SessionConfig, session::Session};

/// The time of one hook, which all share at a stop, is not enough for more than these.
const MAX_USED: usize = 10_000;

/// It keeps and reads nothing unless an extension has the hook.
pub(crate) struct EndHooks {
    host: Arc<Host>,
    /// The sessions that have run a turn in this daemon.
    used: Mutex<BTreeSet<SessionId>>,
}

/// What the hook is told of a session, read while that still exists.
#[must_use]
pub(crate) struct SessionEnd {
    host: Arc<Host>,
    id: SessionId,
    /// None if it is on another machine.
    workspace: Option<PathBuf>,
    transcript: Option<Vec<Arc<Message>>>,
}

impl EndHooks {
    pub(crate) fn new(host: Arc<Host>) -> Self {
        Self { host, used: Mutex::default() }
    }

    pub(crate) fn note_use(&self, id: &SessionId) {
        if self.host.watches_session_ends() {
            let mut used = self.used.lock();
            used.insert(id.clone());
            // Ids sort by age.
            if used.len() > MAX_USED {
                used.pop_first();
            }
        }
    }

    pub(crate) fn forget(&self, id: &SessionId) {
        self.used.lock().remove(id);
    }

    pub(crate) fn take_used(&self) -> BTreeSet<SessionId> {
        std::mem::take(&mut self.used.lock())
    }

    /// None if no hook would be told.
    pub(crate) async fn prepare(
        &self,
        session: &Arc<Session>,
        config: &dyn SessionConfig,
    ) -> Option<SessionEnd> {
        if !self.host.watches_session_ends() {
            return None;
        }
        let record = session.describe().await.ok()?;
        let folder = record.settings.cwd().canonicalize().ok();
        Some(SessionEnd {
            host: self.host.clone(),
            id: session.id.clone(),
            workspace: folder.filter(|_| !config.is_remote(&record)),
            transcript: session.history().await.ok().map(|history| history.for_model(None)),
        })
    }
}

impl SessionEnd {
    pub(crate) async fn tell_hooks(self) {
        let Self { host, id, workspace, transcript } = self;
        let scope = Scope { session_id: Some(&id), workspace: workspace.as_deref(), ..Scope::NONE };
        host.on_session_end(transcript, scope).await;
    }
}
