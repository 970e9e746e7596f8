use std::{sync::Arc, time::Instant};

use tokio::sync::{mpsc, oneshot, watch};
use turnhouse_engine::{ApprovalAnswer, Closing, History, SessionId, TurnId};
use turnhouse_home::Durability;
use turnhouse_protocol::{
    ApprovalRequest, Content, EventKind, api::SessionUpdate, extension::ToolOutput,
};
use turnhouse_store::{SessionRecord, Store, StoreError};

use super::{
    approvals::{Approver, Role},
    message::{Envelope, Finished, Frozen, HistoryState, Message, NewTurn, Queued, Reply},
};
use crate::{
    config::SessionLimits,
    error::SessionError,
    relay::{Relay, Subscriber},
};

type Result<T> = std::result::Result<T, SessionError>;

/// The way to a session's task, which runs until the last `Arc` of this is dropped. Whether the
/// session exists is found out at the first message.
pub(crate) struct Session {
    pub(crate) id: SessionId,
    pub(super) store: Store,
    /// Boxed, since a channel sets room aside for dozens of messages, even in an idle session.
    pub(super) messages: mpsc::Sender<Box<Envelope>>,
    /// Live events go straight here, since a provider's stream must never wait for the task.
    pub(super) relay: Arc<Relay>,
    /// The turn that is running, then those that are queued. Only the task changes it.
    pub(super) turns: watch::Receiver<Vec<TurnId>>,
}

/// A client's view of a session, which keeps the session open.
pub struct Subscription {
    pub events: Subscriber,
    _approver: Option<Approver>,
    _session: Arc<Session>,
}

impl Session {
    pub(crate) async fn describe(self: &Arc<Self>) -> Result<SessionRecord> {
        self.ask(|reply| Message::Describe { reply }).await
    }

    /// As `describe`, for a turn: it does not wait for that turn to be accepted.
    pub(crate) async fn peek(self: &Arc<Self>) -> Result<SessionRecord> {
        self.ask(|reply| Message::Peek { reply }).await
    }

    /// Gives the session as it is after that.
    pub(crate) async fn update(self: &Arc<Self>, asked: SessionUpdate) -> Result<SessionRecord> {
        self.ask(|reply| Message::Update { asked: asked.into(), reply }).await
    }

    /// The turn that is running, then those that are queued.
    pub(crate) fn active_turns(&self) -> Vec<TurnId> {
        self.turns.borrow().clone()
    }

    /// Follows the events after `after`. An approver is also told of requests that still wait.
    pub(crate) async fn subscribe(
        self: &Arc<Self>,
        after: u64,
        role: Role,
    ) -> Result<Subscription> {
        let (events, approver) =
            self.ask(|reply| Message::Subscribe { after, role, reply }).await?;
        Ok(Subscription { events, _approver: approver, _session: self.clone() })
    }

    /// Holds the session still, so that it can be deleted. It fails if a turn has not ended.
    pub(crate) async fn freeze(self: &Arc<Self>) -> Result<Frozen> {
        self.ask(|reply| Message::Freeze { reply }).await
    }

    /// Queues a turn. It is accepted with its first step, so the caller has to run it.
    pub(crate) async fn enqueue(
        self: &Arc<Self>,
        turn: NewTurn,
        limits: SessionLimits,
    ) -> Result<Queued> {
        self.ask(|reply| Message::Enqueue { turn, limits, reply }).await
    }

    /// Resolves when the turns before this one have ended.
    pub(crate) async fn reach_the_front(&self, turn_id: &TurnId) {
        let _ = self.turns.clone().wait_for(|turns| turns.first() == Some(turn_id)).await;
    }

    /// What the task does not have in memory, the caller reads, so that the task is free meanwhile.
    pub(crate) async fn history(self: &Arc<Self>) -> Result<History> {
        let mut caught_up = None;
        loop {
            match self.ask(|reply| Message::History { caught_up, reply }).await? {
                HistoryState::Current(history) => return Ok(history),
                HistoryState::Behind(mut loaded, last_seq) => {
                    loaded.catch_up(&self.store, &self.id, last_seq).await?;
                    caught_up = Some(loaded.into());
                }
            }
        }
    }

    /// Stores all of the events or none, and only then shows them.
    pub(crate) async fn record(
        self: &Arc<Self>,
        turn_id: &TurnId,
        events: Vec<EventKind>,
        durability: Durability,
    ) -> Result<()> {
        self.ask(|reply| Message::Record { turn_id: turn_id.clone(), events, durability, reply })
            .await
    }

    /// Shows a live-only event.
    pub(crate) fn show(&self, turn_id: &TurnId, event: EventKind) {
        self.relay.show(turn_id, event);
    }

    /// Stores a turn's last step with its closing, and lets the next turn begin. It fails only if that
    /// step cannot be stored.
    pub(crate) async fn finish(
        self: &Arc<Self>,
        turn_id: &TurnId,
        last_step: Vec<EventKind>,
        closing: Closing,
    ) -> Result<Finished> {
        let closing = Box::new(closing);
        self.ask(|reply| Message::Finish { turn_id: turn_id.clone(), last_step, closing, reply })
            .await
    }

    /// Stores the endings that could not be stored before.
    pub(crate) async fn settle(self: &Arc<Self>) -> Result<()> {
        self.ask(|reply| Message::Settle { reply }).await
    }

    /// Stores a prompt, for the turn to take at its next step.
    pub(crate) async fn steer(
        self: &Arc<Self>,
        turn_id: TurnId,
        prompt: Content,
        limits: SessionLimits,
    ) -> Result<()> {
        self.ask(|reply| Message::Steer { turn_id, prompt, limits, reply }).await
    }

    /// If there are none and `is_ending`, the turn can no longer be steered.
    pub(crate) async fn take_steering(
        self: &Arc<Self>,
        turn_id: &TurnId,
        is_ending: bool,
    ) -> Result<Vec<Content>> {
        self.ask(|reply| Message::TakeSteering { turn_id: turn_id.clone(), is_ending, reply }).await
    }

    /// Whether a client that answers requests for approval has been subscribed at any time since.
    pub(crate) async fn has_approver(self: &Arc<Self>, role: Role, since: Instant) -> Result<bool> {
        self.ask(|reply| Message::HasApprover { role, since, reply }).await
    }

    /// Where the answer to this request will come.
    pub(crate) async fn expect_answer(
        self: &Arc<Self>,
        approval_id: String,
    ) -> Result<oneshot::Receiver<ApprovalAnswer>> {
        self.ask(|reply| Message::ExpectAnswer { approval_id, reply }).await
    }

    /// A request that has no answer yet.
    pub(crate) async fn request(self: &Arc<Self>, approval_id: String) -> Result<ApprovalRequest> {
        self.ask(|reply| Message::Request { approval_id, reply }).await
    }

    /// The first answer counts.
    pub(crate) async fn answer(
        self: &Arc<Self>,
        approval_id: String,
        answer: ApprovalAnswer,
    ) -> Result<()> {
        self.ask(|reply| Message::Answer { approval_id, answer, reply }).await
    }

    /// Where the client's result for this call will come.
    pub(crate) async fn expect_result(
        self: &Arc<Self>,
        call_id: String,
    ) -> Result<oneshot::Receiver<ToolOutput>> {
        self.ask(|reply| Message::ExpectResult { call_id, reply }).await
    }

    /// The first result counts.
    pub(crate) async fn give_result(
        self: &Arc<Self>,
        call_id: String,
        output: ToolOutput,
    ) -> Result<()> {
        self.ask(|reply| Message::GiveResult { call_id, output: output.into(), reply }).await
    }

    pub(crate) fn has_subscriber(&self) -> bool {
        self.relay.has_subscriber()
    }

    /// A message that has been sent takes effect whole, even if this future is dropped.
    async fn ask<T>(self: &Arc<Self>, message: impl FnOnce(Reply<T>) -> Message) -> Result<T> {
        let (reply, replied) = oneshot::channel();
        let (failure, failed) = oneshot::channel();
        let envelope = Envelope { message: message(reply), failure, keep_open: self.clone() };
        self.messages.send(envelope.into()).await.map_err(|_| StoreError::Stopped)?;
        match replied.await {
            Ok(value) => Ok(value),
            Err(_) => Err(failed.await.unwrap_or(StoreError::Stopped.into())),
        }
    }
}
