//! A session's requests for approval, and whether it has anyone to answer them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Instant,
};

use parking_lot::Mutex;
use tokio::sync::oneshot;
use turnhouse_engine::{ApprovalAnswer, SessionId, TurnId};
use turnhouse_protocol::{ApprovalRequest, Event, EventKind};

use crate::error::SessionError;

/// What is known of approvals across sessions.
#[derive(Default)]
pub(super) struct ApprovalIndex {
    /// The session of each request that is waiting, since a client's answer names only the request.
    sessions: Mutex<HashMap<String, SessionId>>,
    /// Those who answer for every session.
    pub(super) approvers: Approvers,
}

impl ApprovalIndex {
    pub(super) fn session_of(&self, approval_id: &str) -> Option<SessionId> {
        self.sessions.lock().get(approval_id).cloned()
    }

    /// In the order of their ids, which is that of their times.
    pub(super) fn all(&self) -> BTreeMap<String, SessionId> {
        self.sessions.lock().clone().into_iter().collect()
    }
}

pub(super) struct Approvals {
    session_id: SessionId,
    index: Arc<ApprovalIndex>,
    /// The calls of this session's turns that wait for an answer, by the id of their request.
    waiting: HashMap<String, oneshot::Sender<ApprovalAnswer>>,
    /// The requests in this session's log that have no answer there. They include its descendants'.
    unanswered: Vec<Unanswered>,
    approvers: Approvers,
}

struct Unanswered {
    seq: Option<u64>,
    turn_id: TurnId,
    request: ApprovalRequest,
}

/// What a subscriber has offered to answer. Each does all that those before it do.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Watcher,
    Approver,
    /// Also requests to widen the sandbox.
    Widener,
}

#[derive(Clone, Default)]
pub(super) struct Approvers(Arc<Mutex<BTreeMap<Role, Presence>>>);

impl Approvers {
    pub(super) fn add(&self, role: Role) -> Approver {
        self.0.lock().entry(role).or_default().count += 1;
        Approver(self.clone(), role)
    }

    /// One who has left may only have lost the connection, and come back.
    fn has_one(&self, role: Role, since: Instant) -> bool {
        let is_there =
            |it: &Presence| it.count > 0 || it.last_left.is_some_and(|left| left >= since);
        self.0.lock().range(role..).any(|(_, presence)| is_there(presence))
    }
}

#[derive(Default)]
struct Presence {
    count: usize,
    last_left: Option<Instant>,
}

/// Counts a subscriber as one who answers requests, until it is dropped.
pub struct Approver(Approvers, Role);

impl Drop for Approver {
    fn drop(&mut self) {
        let Self(Approvers(approvers), role) = self;
        if let Some(presence) = approvers.lock().get_mut(role) {
            presence.count -= 1;
            presence.last_left = Some(Instant::now());
        }
    }
}

impl Approvals {
    pub(super) fn new(session_id: SessionId, index: Arc<ApprovalIndex>) -> Self {
        Self {
            session_id,
            index,
            waiting: HashMap::new(),
            unanswered: Vec::new(),
            approvers: Approvers::default(),
        }
    }

    pub(super) fn add_approver(&self, role: Role) -> Approver {
        self.approvers.add(role)
    }

    pub(super) fn has_approver(&self, role: Role, since: Instant) -> bool {
        self.approvers.has_one(role, since) || self.index.approvers.has_one(role, since)
    }

    pub(super) fn request(&self, approval_id: &str) -> Result<ApprovalRequest, SessionError> {
        let found = self.unanswered.iter().find(|it| it.request.approval_id == approval_id);
        found.map(|it| it.request.clone()).ok_or(SessionError::NoApproval)
    }

    pub(super) fn expect_answer(
        &mut self,
        approval_id: String,
    ) -> oneshot::Receiver<ApprovalAnswer> {
        let (sender, answer) = oneshot::channel();
        self.index.sessions.lock().insert(approval_id.clone(), self.session_id.clone());
        self.waiting.insert(approval_id, sender);
        answer
    }

    pub(super) fn answer(
        &mut self,
        approval_id: &str,
        answer: ApprovalAnswer,
    ) -> Result<(), SessionError> {
        let waiting = self.waiting.remove(approval_id).ok_or(SessionError::NoApproval)?;
        self.index.sessions.lock().remove(approval_id);
        waiting.send(answer).map_err(|_| SessionError::NoApproval)
    }

    /// Whether it is the copy of a child agent's request, or of its answer. Ask before it is observed.
    pub(super) fn is_of_a_descendant(&self, event: &Event) -> bool {
        let is_anothers = |request: &ApprovalRequest| {
            request.child_session_id.as_deref().is_some_and(|id| id != &*self.session_id)
        };
        match &event.kind {
            EventKind::ApprovalRequested(request) => is_anothers(request),
            EventKind::ApprovalAnswered { approval_id, .. } => {
                self.request(approval_id).is_ok_and(|it| is_anothers(&it))
            }
            _ => false,
        }
    }

    /// Follows the log.
    pub(super) fn observe(&mut self, event: &Event) {
        match &event.kind {
            EventKind::ApprovalRequested(request) => {
                self.unanswered.push(Unanswered {
                    seq: event.seq,
                    turn_id: event.turn_id.as_str().into(),
                    request: request.clone(),
                });
            }
            EventKind::ApprovalAnswered { approval_id, .. } => {
                self.unanswered.retain(|it| it.request.approval_id != *approval_id);
            }
            _ => {}
        }
    }

    /// Forgets the requests of a turn that has ended.
    pub(super) fn withdraw(&mut self, turn_id: &TurnId) {
        self.unanswered.retain(|it| it.turn_id != *turn_id);
        for (approval_id, _) in self.waiting.extract_if(|_, sender| sender.is_closed()) {
            self.index.sessions.lock().remove(&approval_id);
        }
    }

    /// The unanswered requests that a replay of the events after `after` would not bring.
    pub(super) fn unanswered(&self, after: u64) -> impl Iterator<Item = (TurnId, EventKind)> {
        let skipped = self.unanswered.iter().filter(move |it| it.seq <= Some(after));
        skipped.map(|it| (it.turn_id.clone(), EventKind::ApprovalRequested(it.request.clone())))
    }
}
