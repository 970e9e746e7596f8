use std::{sync::Arc, time::Instant};

use tokio::sync::oneshot;
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};
use turnhouse_engine::{Closing, Engine, Ledger, Lineage, TurnId, json_bytes};
use turnhouse_protocol::{Content, TurnResult};
use turnhouse_store::{StoreError, Submission, TurnState};
use turnhouse_tools::Registry;

use super::{
    active::{ActiveTurn, ActiveTurns, log_ending},
    capacity::Capacity,
    journal::TurnJournal,
    recovery::{OpenTurns, stored_result},
    request::{TurnRequest, Work, check_prompt},
    step::StepBuffer,
    task::{TurnInput, TurnTask},
};
use crate::{
    config::SessionLimits,
    error::SessionError,
    session::{NewTurn, Queued},
    sessions::Sessions,
};

/// Runs each turn in a task of its own, so that it does not depend on the client that started it.
/// A turn that has been accepted gets exactly one ending, after a panic or a crash too.
pub struct Turns {
    pub(super) sessions: Arc<Sessions>,
    pub(super) engine: Arc<Engine>,
    pub(super) tools: Registry,
    pub(super) active: Arc<ActiveTurns>,
    pub(super) capacity: Capacity,
    /// All that a drain waits for.
    pub(super) work: TaskTracker,
}

/// Who asks for a turn.
pub(super) enum TurnOrigin {
    Client,
    Parent(ParentTurn),
    /// An earlier daemon accepted it, under this id.
    Store(TurnId),
}

/// What a child agent's turn has from the turn that starts it.
pub(super) struct ParentTurn {
    pub(super) lineage: Lineage,
    pub(super) root: Arc<TurnJournal>,
}

impl Turns {
    pub fn new(sessions: Arc<Sessions>, engine: Arc<Engine>, tools: Registry) -> Self {
        let capacity = Capacity::new(sessions.config().limits().max_running_turns);
        let work = TaskTracker::new();
        let active =
            ActiveTurns::new(sessions.store.clone(), engine.interrupt().clone(), work.clone());
        Self { sessions, engine, tools, active: active.into(), capacity, work }
    }

    pub fn tools(&self) -> &Registry {
        &self.tools
    }

    /// Starts a client's turn, and returns once that has its place in its session.
    pub async fn start(self: &Arc<Self>, request: TurnRequest) -> Result<Queued, SessionError> {
        check_prompt(&request.prompt, self.sessions.config().limits().max_frame_bytes)?;
        let _counted = self.admit_work()?;
        let turn = ActiveTurn { lease: request.requester.lease.clone(), ..ActiveTurn::default() };
        self.enqueue(request, TurnOrigin::Client, turn.into()).await
    }

    /// Resolves when the turn has ended, and at once if there is no such turn.
    pub async fn ended(&self, turn_id: &TurnId) {
        if let Some(turn) = self.active.get(turn_id) {
            turn.result.wait().await;
        }
    }

    /// Waits for the turn, if it has not ended.
    pub async fn result(&self, turn_id: &TurnId) -> Result<TurnResult, SessionError> {
        match self.active.get(turn_id) {
            Some(turn) => Ok(turn.result.wait().await.clone()),
            None => stored_result(&self.sessions.store, turn_id).await,
        }
    }

    /// Canceling a turn that has ended does nothing.
    pub async fn cancel(&self, turn_id: &TurnId) -> Result<(), SessionError> {
        match self.active.get(turn_id) {
            Some(turn) => turn.cancel.cancel(),
            None => drop(self.sessions.store.turn(turn_id).await?.ok_or(SessionError::NoTurn)?),
        }
        Ok(())
    }

    pub fn renew(&self, turn_id: &TurnId, until_ms: u64) -> Result<(), SessionError> {
        let lease = self.active.get(turn_id).and_then(|turn| turn.lease.clone());
        lease.is_some_and(|it| it.renew(until_ms)).then_some(()).ok_or(SessionError::NoLease)
    }

    pub async fn steer(&self, turn_id: TurnId, prompt: Content) -> Result<(), SessionError> {
        let limits = self.sessions.config().limits();
        check_prompt(&prompt, limits.max_frame_bytes)?;
        let turn = self.sessions.store.turn(&turn_id).await?.ok_or(SessionError::NoTurn)?;
        self.sessions.session(&turn.session_id.into()).steer(turn_id, prompt, limits).await
    }

    /// Fails once a drain has begun. Otherwise a drain waits for as long as the token is held.
    pub fn admit_work(&self) -> Result<TaskTrackerToken, SessionError> {
        // Taken before the check, so that a drain either refuses this work or waits for it.
        let counted = self.work.token();
        if self.work.is_closed() { Err(SessionError::Stopping) } else { Ok(counted) }
    }

    /// Takes no more turns from clients, and waits for those that it has.
    pub async fn drain(&self) {
        self.work.close();
        self.work.wait().await;
    }

    /// Ends the turns that the last daemon left open, or runs those that never began if the config
    /// asks for that. It comes before any new turn.
    pub async fn recover(self: &Arc<Self>) -> Result<(), StoreError> {
        let store = &self.sessions.store;
        let may_resume = self.sessions.config().limits().resume_queued_turns;
        let open = OpenTurns::find(store, may_resume).await?;
        let are_stored = open.store_endings(store).await.is_ok();
        for (turn, closing) in open.interrupted {
            if are_stored {
                log_ending(&turn.session_id, &turn.id, &closing.ending, None);
            } else {
                self.conclude_alone(turn, closing).await;
            }
        }
        for (turn, request) in open.waiting {
            let origin = TurnOrigin::Store(turn.id.as_str().into());
            if let Err(error) = self.enqueue(request, origin, Arc::default()).await {
                self.conclude_alone(turn, Ledger::default().close(Err(error.into()))).await;
            }
        }
        Ok(())
    }

    /// The one way that a turn starts. A drain does not refuse it: a turn that is being waited for may
    /// still need its children.
    ///
    /// The turn's own task queues it, so that a caller who gives up leaves no turn that nothing runs.
    pub(super) async fn enqueue(
        self: &Arc<Self>,
        request: TurnRequest,
        origin: TurnOrigin,
        turn: Arc<ActiveTurn>,
    ) -> Result<Queued, SessionError> {
        let limits = self.sessions.config().limits();
        let new = self.new_turn(&request, &origin, limits);
        let (lineage, root) = match origin {
            TurnOrigin::Parent(ParentTurn { lineage, root }) => (Some(lineage), Some(root)),
            TurnOrigin::Client | TurnOrigin::Store(_) => (None, None),
        };
        let journal = Arc::new(TurnJournal {
            session: self.sessions.session(&request.session_id),
            turn_id: new.id.clone(),
            store: self.sessions.store.clone(),
            accepted: Instant::now(),
            root,
            step: StepBuffer::default(),
        });
        let (reply, replied) = oneshot::channel();
        // It is active before it is stored, since a subscriber who sees it may cancel it at once.
        self.active.insert(new.id.clone(), turn.clone());
        let task =
            TurnTask { turns: self.clone(), journal, turn, is_resumable: new.is_resumable() };
        task.spawn(new, TurnInput { request, lineage }, reply);
        replied.await.unwrap_or(Err(SessionError::Stopping))
    }

    fn new_turn(
        &self,
        request: &TurnRequest,
        origin: &TurnOrigin,
        limits: SessionLimits,
    ) -> NewTurn {
        let is_a_clients = matches!(origin, TurnOrigin::Client);
        let submission = Submission {
            key: request.key.clone(),
            request: (is_a_clients && limits.resume_queued_turns)
                .then(|| request.to_stored())
                .flatten(),
        };
        let (id, submission) = match origin {
            TurnOrigin::Store(id) => (id.clone(), None),
            TurnOrigin::Client | TurnOrigin::Parent(_) => (TurnId::generate(), Some(submission)),
        };
        NewTurn {
            id,
            prompt: request.prompt.clone(),
            submission,
            can_be_steered: matches!(request.work, Work::Answer),
            is_delayed: is_a_clients && !self.capacity.has_room(json_bytes(&request.prompt)),
        }
    }

    /// Ends a turn that this daemon has not run.
    async fn conclude_alone(&self, turn: TurnState, closing: Closing) {
        let turn_id = TurnId::from(turn.id);
        self.active.insert(turn_id.clone(), Arc::default());
        let session = self.sessions.session(&turn.session_id.into());
        self.active.conclude(&session, &turn_id, Vec::new(), closing, None).await;
    }
}
