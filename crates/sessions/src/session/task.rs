//! A session's task. It handles one message at a time, so its parts need no lock, and subscribers
//! see events in the order that they were stored.

use std::{panic::AssertUnwindSafe, sync::Arc};

use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot, watch};
use turnhouse_engine::{Closing, SessionId, TurnId};
use turnhouse_protocol::{Content, EventKind};
use turnhouse_store::Store;

use super::{
    approvals::{ApprovalIndex, Approvals, Approver},
    history::{IdleHistories, LoadedHistory},
    log::Log,
    message::{Envelope, Finished, Frozen, Message, NewTurn, Reply},
    queue::{TurnQueue, WaitingRoom},
};
use crate::{
    config::SessionLimits,
    error::SessionError,
    relay::{Relay, Subscriber},
};

/// What all sessions' tasks draw on.
pub(super) struct Shared {
    pub(super) store: Store,
    idle_histories: IdleHistories,
    waiting_room: WaitingRoom,
    pub(super) approvals: Arc<ApprovalIndex>,
}

impl Shared {
    pub(super) fn new(store: Store) -> Self {
        Self {
            store,
            idle_histories: IdleHistories::default(),
            waiting_room: WaitingRoom::default(),
            approvals: Arc::default(),
        }
    }
}

/// Runs until every handle is dropped.
pub(super) async fn run(
    id: SessionId,
    shared: Arc<Shared>,
    relay: Arc<Relay>,
    turns: watch::Sender<Vec<TurnId>>,
    mut inbox: mpsc::Receiver<Box<Envelope>>,
) {
    let mut task = SessionTask {
        log: None,
        history: None,
        queue: TurnQueue::new(turns),
        approvals: Approvals::new(id.clone(), shared.approvals.clone()),
        id,
        shared,
        relay,
    };
    while let Some(envelope) = inbox.recv().await {
        let Envelope { message, failure, keep_open } = *envelope;
        // Boxed, so that a session which only has a subscriber takes little memory. A panic fails
        // its one message, and must not take the session from its other users.
        let handled = AssertUnwindSafe(Box::pin(task.handle(message))).catch_unwind();
        if let Ok(Err(error)) = handled.await {
            let _ = failure.send(error);
        }
        task.unload_if_idle();
        drop(keep_open);
    }
}

struct SessionTask {
    id: SessionId,
    shared: Arc<Shared>,
    relay: Arc<Relay>,
    /// None before the first message, and if there is no such session.
    log: Option<Log>,
    /// Held only while the session has turns.
    history: Option<LoadedHistory>,
    queue: TurnQueue,
    approvals: Approvals,
}

impl SessionTask {
    async fn handle(&mut self, message: Message) -> Result<(), SessionError> {
        if self.log.is_none() {
            self.log = Log::open(&self.shared.store, &self.id, &self.relay).await?;
        }
        let log = self.log()?;
        match message {
            Message::Describe { reply } => send(reply, log.record().clone()),
            Message::Subscribe { after, is_approver, reply } => {
                send(reply, self.subscribe(after, is_approver)?);
            }
            Message::Fork { to, at, reply } => send(reply, log.fork(&to, at.as_ref()).await?),
            Message::Freeze { reply } => self.freeze(reply).await?,
            Message::Enqueue { turn, limits, reply } => {
                send(reply, self.enqueue(turn, limits).await?)
            }
            Message::LendHistory { reply } => send(reply, self.lend_history().await?),
            Message::ReturnHistory { history, reply } => {
                self.history = Some(history);
                send(reply, ());
            }
            Message::Record { turn_id, events, reply } => {
                send(reply, self.record(&turn_id, events).await?);
            }
            Message::Finish { turn_id, closing, reply } => {
                send(reply, self.finish(&turn_id, *closing).await?);
            }
            Message::Settle { reply } => send(reply, log.settle().await?),
            Message::Steer { turn_id, prompt, limits, reply } => {
                send(reply, self.steer(&turn_id, prompt, limits).await?);
            }
            Message::TakeSteering { turn_id, is_ending, reply } => {
                send(reply, self.queue.take_steering(&turn_id, is_ending));
            }
            Message::HasApprover { since, reply } => {
                send(reply, self.approvals.has_approver(since))
            }
            Message::ExpectAnswer { approval_id, reply } => {
                send(reply, self.approvals.expect_answer(approval_id));
            }
            Message::Answer { approval_id, answer, reply } => {
                send(reply, self.approvals.answer(&approval_id, answer)?);
            }
        }
        Ok(())
    }

    fn log(&mut self) -> Result<&mut Log, SessionError> {
        self.log.as_mut().ok_or(SessionError::NoSession)
    }

    /// Nothing is stored between reading the log's end and joining the relay, so the subscriber
    /// misses no event and gets none twice.
    fn subscribe(
        &mut self,
        after: u64,
        is_approver: bool,
    ) -> Result<(Subscriber, Option<Approver>), SessionError> {
        let log = self.log()?;
        let last_seq = log.record().last_seq;
        let mut first = log.owed_endings();
        if is_approver {
            first.extend(self.approvals.unanswered(after));
        }
        let mailbox = self.relay.join(first);
        let store = self.shared.store.clone();
        let subscriber = Subscriber::new(store, self.id.clone(), mailbox, after, last_seq);
        Ok((subscriber, is_approver.then(|| self.approvals.add_approver())))
    }

    async fn freeze(&mut self, reply: Reply<Frozen>) -> Result<(), SessionError> {
        if !self.queue.is_empty() {
            return Err(SessionError::SessionActive);
        }
        let (thaw, deleted) = oneshot::channel();
        send(reply, Frozen(thaw));
        if deleted.await.is_ok() {
            self.log = None;
            self.shared.idle_histories.take(&self.id);
            self.relay.close();
        }
        Ok(())
    }

    async fn enqueue(
        &mut self,
        turn: NewTurn,
        limits: SessionLimits,
    ) -> Result<TurnId, SessionError> {
        let NewTurn { id, prompt, key, can_be_steered } = turn;
        if let Some(key) = &key
            && let Some(earlier) = self.shared.store.turn_by_key(&self.id, key).await?
        {
            return Ok(earlier.id.into());
        }
        let room = self.queue.room_for_turn(&prompt, &self.shared.waiting_room, limits)?;
        self.log()?.append(&id, vec![EventKind::turn_queued(prompt)], key.as_deref()).await?;
        self.queue.push(id.clone(), can_be_steered, room);
        Ok(id)
    }

    /// The history as far as it has been read, and the `seq` that it has to catch up with.
    async fn lend_history(&mut self) -> Result<(LoadedHistory, u64), SessionError> {
        let log = self.log()?;
        // Results that an earlier turn still owes belong in it.
        log.settle().await?;
        let last_seq = log.record().last_seq;
        let history = self.history.take().or_else(|| self.shared.idle_histories.take(&self.id));
        Ok((history.unwrap_or_default(), last_seq))
    }

    async fn record(
        &mut self,
        turn_id: &TurnId,
        events: Vec<EventKind>,
    ) -> Result<(), SessionError> {
        for event in self.log()?.append(turn_id, events, None).await? {
            self.approvals.observe(turn_id, event);
        }
        Ok(())
    }

    async fn finish(
        &mut self,
        turn_id: &TurnId,
        closing: Closing,
    ) -> Result<Finished, SessionError> {
        let finished = self.log()?.finish(turn_id, closing).await;
        self.approvals.withdraw(turn_id);
        self.queue.remove(turn_id);
        Ok(finished)
    }

    async fn steer(
        &mut self,
        turn_id: &TurnId,
        prompt: Content,
        limits: SessionLimits,
    ) -> Result<(), SessionError> {
        let room =
            self.queue.room_for_steering(turn_id, &prompt, &self.shared.waiting_room, limits)?;
        self.log()?.append(turn_id, vec![EventKind::steered(prompt.clone())], None).await?;
        self.queue.push_steering(turn_id, prompt, room);
        Ok(())
    }

    /// An editor may stay subscribed for days, so an idle session's history goes to a bounded cache.
    fn unload_if_idle(&mut self) {
        if let Some(history) = self.history.take_if(|_| self.queue.is_empty()) {
            self.shared.idle_histories.keep(self.id.clone(), history);
        }
    }
}

/// The sender may have stopped waiting, which is no error.
fn send<T>(reply: Reply<T>, value: T) {
    let _ = reply.send(value);
}
