//! All that can be asked of a session's task. The handle's methods say what each is for.

use std::{sync::Arc, time::Instant};

use tokio::sync::oneshot;
use turnhouse_engine::{ApprovalAnswer, Closing, History, TurnId};
use turnhouse_home::Durability;
use turnhouse_protocol::{
    ApprovalRequest, Content, Ending, EventKind, api::SessionUpdate, extension::ToolOutput,
};
use turnhouse_store::{SessionRecord, StoreError, Submission};

use super::{
    approvals::{Approver, Role},
    history::LoadedHistory,
};
use crate::{config::SessionLimits, error::SessionError, relay::Subscriber};

pub(super) type Reply<T> = oneshot::Sender<T>;

pub(super) enum Message {
    Describe {
        reply: Reply<SessionRecord>,
    },
    Peek {
        reply: Reply<SessionRecord>,
    },
    Update {
        asked: Box<SessionUpdate>,
        reply: Reply<SessionRecord>,
    },
    Subscribe {
        after: u64,
        role: Role,
        reply: Reply<(Subscriber, Option<Approver>)>,
    },
    Freeze {
        reply: Reply<Frozen>,
    },

    Enqueue {
        turn: NewTurn,
        limits: SessionLimits,
        reply: Reply<Queued>,
    },
    History {
        caught_up: Option<Box<LoadedHistory>>,
        reply: Reply<HistoryState>,
    },
    Record {
        turn_id: TurnId,
        events: Vec<EventKind>,
        durability: Durability,
        reply: Reply<()>,
    },
    Finish {
        turn_id: TurnId,
        last_step: Vec<EventKind>,
        closing: Box<Closing>,
        reply: Reply<Finished>,
    },
    Settle {
        reply: Reply<()>,
    },

    Steer {
        turn_id: TurnId,
        prompt: Content,
        limits: SessionLimits,
        reply: Reply<()>,
    },
    TakeSteering {
        turn_id: TurnId,
        is_ending: bool,
        reply: Reply<Vec<Content>>,
    },

    HasApprover {
        role: Role,
        since: Instant,
        reply: Reply<bool>,
    },
    ExpectAnswer {
        approval_id: String,
        reply: Reply<oneshot::Receiver<ApprovalAnswer>>,
    },
    Request {
        approval_id: String,
        reply: Reply<ApprovalRequest>,
    },
    Answer {
        approval_id: String,
        answer: ApprovalAnswer,
        reply: Reply<()>,
    },

    ExpectResult {
        call_id: String,
        reply: Reply<oneshot::Receiver<ToolOutput>>,
    },
    GiveResult {
        call_id: String,
        output: Box<ToolOutput>,
        reply: Reply<()>,
    },
}

pub(super) struct Envelope {
    pub(super) message: Message,
    /// Gets the error if the message fails, and then its `reply` is dropped.
    pub(super) failure: Reply<SessionError>,
    /// The session's handle. While one exists no second task starts for the session, so this one
    /// can finish the message even if its sender has gone.
    pub(super) keep_open: Arc<dyn Send + Sync>,
}

pub(crate) struct NewTurn {
    pub(crate) id: TurnId,
    pub(crate) prompt: Content,
    /// None for a turn that was accepted before a restart.
    pub(crate) submission: Option<Submission>,
    pub(crate) can_be_steered: bool,
    /// It will have to wait even if it is the first in its session.
    pub(crate) is_delayed: bool,
}

impl NewTurn {
    /// Whether the store will have what is needed to run it after a restart.
    pub(crate) fn is_resumable(&self) -> bool {
        self.submission.as_ref().is_none_or(|submission| submission.request.is_some())
    }
}

/// A turn that has its place in its session's queue, and may not be on disk yet.
#[must_use]
pub struct Queued {
    /// That of an earlier turn, if the request had its key.
    pub(crate) turn_id: TurnId,
    /// None if it is on disk.
    pub(super) acceptance: Option<oneshot::Receiver<Result<(), StoreError>>>,
}

impl Queued {
    /// Gives the turn's id once the turn is on disk. If this fails, there never was such a turn.
    pub async fn accepted(self) -> Result<TurnId, SessionError> {
        if let Some(acceptance) = self.acceptance {
            acceptance.await.unwrap_or(Err(StoreError::Stopped))?;
        }
        Ok(self.turn_id)
    }
}

pub(super) enum HistoryState {
    Current(History),
    /// It lacks the events up to this one, which the caller is to read.
    Behind(LoadedHistory, u64),
}

pub(crate) struct Finished {
    /// As clients are told it: a turn that completed has failed, if that could not be stored.
    pub(crate) ending: Ending,
    /// The ending could not be stored, and has to be settled later.
    pub(crate) is_owed: bool,
}

/// While this is held, the session handles no message. Dropping it lets the session go on.
pub(crate) struct Frozen(pub(super) oneshot::Sender<()>);

impl Frozen {
    /// Tells the session that it is no longer in the store.
    pub(crate) fn deleted(self) {
        let _ = self.0.send(());
    }
}
