//! The sessions that have a task.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak},
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use turnhouse_engine::SessionId;
use turnhouse_store::Store;

use super::{
    approvals::{Approver, Role},
    handle::Session,
    task::{self, Shared},
};
use crate::{activity::Activity, relay::Relay};

/// Each sender waits for its reply, so few messages are ever queued.
const MESSAGES: usize = 16;

/// Sees that a session has at most one task, and none once nothing uses it.
pub(crate) struct OpenSessions {
    by_id: Arc<Mutex<HashMap<SessionId, Weak<Session>>>>,
    shared: Arc<Shared>,
}

impl OpenSessions {
    pub(crate) fn new(store: Store) -> Self {
        Self { by_id: Arc::default(), shared: Shared::new(store).into() }
    }

    pub(crate) fn activity(&self) -> &Activity {
        &self.shared.activity
    }

    /// Starts the session's task, unless it has one.
    pub(crate) fn open(&self, id: &SessionId, relay_bytes: usize) -> Arc<Session> {
        let mut by_id = self.by_id.lock();
        by_id.get(id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let session = self.spawn(id.clone(), relay_bytes);
            by_id.insert(id.clone(), Arc::downgrade(&session));
            session
        })
    }

    /// None unless something is using it, such as a turn or a subscriber.
    pub(crate) fn get(&self, id: &str) -> Option<Arc<Session>> {
        self.by_id.lock().get(id)?.upgrade()
    }

    /// The session in which this request for approval is waiting.
    pub(crate) fn asking(&self, approval_id: &str) -> Option<Arc<Session>> {
        self.get(&self.shared.approvals.session_of(approval_id)?)
    }

    /// The id of each request for approval that is waiting, with its session's.
    pub(crate) fn all_asking(&self) -> BTreeMap<String, SessionId> {
        self.shared.approvals.all()
    }

    pub(crate) fn add_approver_of_all(&self, role: Role) -> Approver {
        self.shared.approvals.approvers.add(role)
    }

    fn spawn(&self, id: SessionId, relay_bytes: usize) -> Arc<Session> {
        let (messages, inbox) = mpsc::channel(MESSAGES);
        let (publish_turns, turns) = watch::channel(Vec::new());
        let relay = Arc::new(Relay::new(relay_bytes));
        let running =
            task::run(id.clone(), self.shared.clone(), relay.clone(), publish_turns, inbox);
        let store = self.shared.store.clone();
        let session = Arc::new(Session { id: id.clone(), store, messages, relay, turns });
        let by_id = self.by_id.clone();
        tokio::spawn(running.map(move |()| {
            let mut by_id = by_id.lock();
            // The session may have been opened anew since its last handle was dropped.
            if by_id.get(&id).is_some_and(|session| session.strong_count() == 0) {
                by_id.remove(&id);
            }
        }));
        session
    }
}
