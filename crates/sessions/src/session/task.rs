//! A session's task. It handles one message at a time, so its parts need no lock, and subscribers
//! see events in the order that they were stored.

use std::{panic::AssertUnwindSafe, sync::Arc};

use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot, watch};
use turnhouse_engine::{Closing, SessionId, TurnId};
use turnhouse_home::Durability;
use turnhouse_protocol::{Content, EventKind};
use turnhouse_store::Store;

use super::{
    approvals::{ApprovalIndex, Approvals, Approver, Role},
    history::{IdleHistories, LoadedHistory},
    log::{Arrival, Log},
    message::{Envelope, Finished, Frozen, HistoryState, Message, NewTurn, Queued, Reply},
    queue::{TurnQueue, WaitingRoom},
    tool_requests::ToolRequests,
};
use crate::{
    activity::Activity,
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
    pub(super) activity: Activity,
}

impl Shared {
    pub(super) fn new(store: Store) -> Self {
        Self {
            store,
            idle_histories: IdleHistories::default(),
            waiting_room: WaitingRoom::default(),
            approvals: Arc::default(),
            activity: Activity::new(),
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
        tool_requests: ToolRequests::default(),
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
        task.follow_the_log();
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
    tool_requests: ToolRequests,
}

impl SessionTask {
    async fn handle(&mut self, message: Message) -> Result<(), SessionError> {
        if self.log.is_none() {
            self.log = Log::open(&self.shared.store, &self.id, &self.relay).await?;
        }
        let log = self.log()?;
        match message {
            Message::Describe { reply } => {
                log.accept().await;
                send(reply, log.record().clone());
            }
            Message::Peek { reply } => send(reply, log.record().clone()),
            Message::Update { asked, reply } => send(reply, log.update(*asked).await?),
            Message::Subscribe { after, role, reply } => {
                send(reply, self.subscribe(after, role)?);
            }
            Message::Freeze { reply } => self.freeze(reply).await?,
            Message::Enqueue { turn, limits, reply } => {
                send(reply, self.enqueue(turn, limits).await?)
            }
            Message::History { caught_up, reply } => send(reply, self.history(caught_up).await?),
            Message::Record { turn_id, events, durability, reply } => {
                send(reply, log.append(&turn_id, events, durability).await?);
            }
            Message::Finish { turn_id, last_step, closing, reply } => {
                send(reply, self.finish(&turn_id, last_step, *closing).await?);
            }
            Message::Settle { reply } => send(reply, log.settle().await?),
            Message::Steer { turn_id, prompt, limits, reply } => {
                send(reply, self.steer(&turn_id, prompt, limits).await?);
            }
            Message::TakeSteering { turn_id, is_ending, reply } => {
                send(reply, self.queue.take_steering(&turn_id, is_ending));
            }
            Message::HasApprover { role, since, reply } => {
                send(reply, self.approvals.has_approver(role, since))
            }
            Message::ExpectAnswer { approval_id, reply } => {
                send(reply, self.approvals.expect_answer(approval_id));
            }
            Message::Request { approval_id, reply } => {
                send(reply, self.approvals.request(&approval_id)?)
            }
            Message::Answer { approval_id, answer, reply } => {
                send(reply, self.approvals.answer(&approval_id, answer)?);
            }
            Message::ExpectResult { call_id, reply } => {
                send(reply, self.tool_requests.expect(call_id))
            }
            Message::GiveResult { call_id, output, reply } => {
                send(reply, self.tool_requests.answer(&call_id, *output)?);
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
        role: Role,
    ) -> Result<(Subscriber, Option<Approver>), SessionError> {
        let log = self.log()?;
        let last_seq = log.record().last_seq;
        let mut first = log.owed_endings();
        if role != Role::Watcher {
            first.extend(self.approvals.unanswered(after));
        }
        first.extend(self.tool_requests.unanswered(after));
        let mailbox = self.relay.join(first);
        let store = self.shared.store.clone();
        let subscriber = Subscriber::new(store, self.id.clone(), mailbox, after, last_seq);
        Ok((subscriber, (role != Role::Watcher).then(|| self.approvals.add_approver(role))))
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
    ) -> Result<Queued, SessionError> {
        self.log()?.accept().await;
        if let Some(key) = turn.submission.as_ref().and_then(|it| it.key.as_ref())
            && let Some(earlier) = self.shared.store.turn_by_key(&self.id, key).await?
        {
            return Ok(Queued { turn_id: earlier.id.into(), acceptance: None });
        }
        let room = self.queue.room_for_turn(&turn, &self.shared.waiting_room, limits)?;
        let NewTurn { id, prompt, submission, can_be_steered, .. } = turn;
        let mut queued = Queued { turn_id: id.clone(), acceptance: None };
        if let Some(submission) = submission {
            let (accepted, acceptance) = oneshot::channel();
            self.log()?.arrive(Arrival { turn_id: id.clone(), prompt, submission, accepted });
            queued.acceptance = Some(acceptance);
        }
        self.load_history();
        self.queue.push(id, can_be_steered, room);
        Ok(queued)
    }

    async fn history(
        &mut self,
        caught_up: Option<Box<LoadedHistory>>,
    ) -> Result<HistoryState, SessionError> {
        if let Some(loaded) = caught_up {
            self.history = Some(*loaded);
        }
        self.load_history();
        // Results that an earlier turn still owes belong in it.
        self.log()?.settle().await?;
        self.follow_the_log();
        let last_seq = self.log()?.record().last_seq;
        Ok(match self.history.as_ref().and_then(|loaded| loaded.if_current(last_seq)) {
            Some(history) => HistoryState::Current(history),
            None => HistoryState::Behind(self.history.take().unwrap_or_default(), last_seq),
        })
    }

    async fn finish(
        &mut self,
        turn_id: &TurnId,
        last_step: Vec<EventKind>,
        closing: Closing,
    ) -> Result<Finished, SessionError> {
        let finished = self.log()?.finish(turn_id, last_step, closing).await?;
        self.follow_the_log();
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
        self.log()?
            .append(turn_id, vec![EventKind::steered(prompt.clone())], Durability::Synced)
            .await?;
        self.queue.push_steering(turn_id, prompt, room);
        Ok(())
    }

    /// Passes what has been stored on to the parts that are derived from the log.
    fn follow_the_log(&mut self) {
        for event in self.log.as_mut().map(Log::take_news).unwrap_or_default() {
            if !self.approvals.is_of_a_descendant(&event) {
                self.shared.activity.observe(&event);
            }
            self.approvals.observe(&event);
            self.tool_requests.observe(&event);
            if let Some(history) = &mut self.history {
                history.follow(event);
            }
        }
    }

    fn load_history(&mut self) {
        self.history
            .get_or_insert_with(|| self.shared.idle_histories.take(&self.id).unwrap_or_default());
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
