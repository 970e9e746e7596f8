//! What begins and ends in all sessions, for `daemon.subscribe`.

use tokio::sync::broadcast::{self, error::RecvError};
use turnhouse_protocol::{
    Event, EventKind,
    api::{DaemonEvent, DaemonEventKind as Kind},
};

/// How far a subscriber may fall behind.
const EVENTS: usize = 4096;

/// Telling it never waits. Its events are boxed, since it sets room aside for all of them.
#[derive(Clone)]
pub(crate) struct Activity(broadcast::Sender<Box<DaemonEvent>>);

pub struct ActivityFeed(broadcast::Receiver<Box<DaemonEvent>>);

impl Activity {
    pub(crate) fn new() -> Self {
        Self(broadcast::Sender::new(EVENTS))
    }

    pub(crate) fn subscribe(&self) -> ActivityFeed {
        ActivityFeed(self.0.subscribe())
    }

    pub(crate) fn session_created(&self, id: &str, parent_id: Option<&str>) {
        self.tell(Kind::SessionCreated, id, |told| told.parent_id = parent_id.map(str::to_owned));
    }

    pub(crate) fn session_deleted(&self, id: &str) {
        self.tell(Kind::SessionDeleted, id, |_| {});
    }

    /// Is given each event that a session has stored of its own turns.
    pub(crate) fn observe(&self, event: &Event) {
        let kind = match event.kind {
            EventKind::TurnQueued { .. } => Kind::TurnQueued,
            EventKind::TurnStarted { .. } => Kind::TurnStarted,
            EventKind::TurnFinished(_) => Kind::TurnFinished,
            EventKind::ApprovalRequested(_) => Kind::ApprovalRequested,
            EventKind::ApprovalAnswered { .. } => Kind::ApprovalAnswered,
            _ => return,
        };
        self.tell(kind, &event.session_id, |told| {
            told.turn_id = Some(event.turn_id.clone());
            match &event.kind {
                EventKind::TurnFinished(ending) => {
                    told.status = Some(ending.status);
                    told.error_code = ending.error.as_ref().map(|error| error.code);
                }
                EventKind::ApprovalRequested(request) => {
                    told.approval_id = Some(request.approval_id.clone());
                    told.name = Some(request.name.clone());
                }
                EventKind::ApprovalAnswered { approval_id, decision, .. } => {
                    told.approval_id = Some(approval_id.clone());
                    told.decision = Some(*decision);
                }
                _ => {}
            }
        });
    }

    fn tell(&self, kind: Kind, session_id: &str, fill: impl FnOnce(&mut DaemonEvent)) {
        if self.0.receiver_count() > 0 {
            let mut event = DaemonEvent::new(kind, Some(session_id));
            fill(&mut event);
            let _ = self.0.send(event.into());
        }
    }
}

impl ActivityFeed {
    /// Cancel safe.
    pub async fn next(&mut self) -> Option<DaemonEvent> {
        match self.0.recv().await {
            Ok(event) => Some(*event),
            Err(RecvError::Lagged(_)) => Some(DaemonEvent::new(Kind::Lagged, None)),
            Err(RecvError::Closed) => None,
        }
    }
}
