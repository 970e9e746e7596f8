//! All that can be asked of a session's task. The handle's methods say what each is for.

use std::{sync::Arc, time::Instant};

use tokio::sync::oneshot;
use turnhouse_engine::{ApprovalAnswer, Closing, SessionId, TurnId};
use turnhouse_protocol::{Content, Ending, EventKind};
use turnhouse_store::SessionRecord;

use super::{approvals::Approver, history::LoadedHistory};
use crate::{config::SessionLimits, error::SessionError, relay::Subscriber};

pub(super) type Reply<T> = oneshot::Sender<T>;

pub(super) enum Message {
    Describe { reply: Reply<SessionRecord> },
    Subscribe { after: u64, is_approver: bool, reply: Reply<(Subscriber, Option<Approver>)> },
    Fork { to: SessionId, at: Option<TurnId>, reply: Reply<()> },
    Freeze { reply: Reply<Frozen> },

    Enqueue { turn: NewTurn, limits: SessionLimits, reply: Reply<TurnId> },
    LendHistory { reply: Reply<(LoadedHistory, u64)> },
    ReturnHistory { history: LoadedHistory, reply: Reply<()> },
    Record { turn_id: TurnId, events: Vec<EventKind>, reply: Reply<()> },
    Finish { turn_id: TurnId, closing: Box<Closing>, reply: Reply<Finished> },
    Settle { reply: Reply<()> },

    Steer { turn_id: TurnId, prompt: Content, limits: SessionLimits, reply: Reply<()> },
    TakeSteering { turn_id: TurnId, is_ending: bool, reply: Reply<Vec<Content>> },

    HasApprover { since: Instant, reply: Reply<bool> },
    ExpectAnswer { approval_id: String, reply: Reply<oneshot::Receiver<ApprovalAnswer>> },
    Answer { approval_id: String, answer: ApprovalAnswer, reply: Reply<()> },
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
    /// A client's own name for the turn, so that it can safely send the request again.
    pub(crate) key: Option<String>,
    pub(crate) can_be_steered: bool,
}

pub(crate) struct Finished {
    /// As clients are told it: a turn that completed has failed, if that could not be stored.
    pub(crate) ending: Ending,
    pub(crate) is_stored: bool,
}

/// While this is held, the session handles no message. Dropping it lets the session go on.
pub(crate) struct Frozen(pub(super) oneshot::Sender<()>);

impl Frozen {
    /// Tells the session that it is no longer in the store.
    pub(crate) fn deleted(self) {
        let _ = self.0.send(());
    }
}
