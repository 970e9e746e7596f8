use std::{
    collections::HashMap,
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};
use tracing::{Instrument, debug_span};
use turnhouse_engine::{
    Closing, Engine, Halt, Ledger, Lineage, Task, TurnId, TurnSpec, json_bytes,
};
use turnhouse_home::Durability;
use turnhouse_protocol::{Content, Ending, ErrorCode, EventKind, TurnError, TurnResult};
use turnhouse_store::{StoreError, Submission, TurnState};
use turnhouse_tools::Registry;

use super::{
    active::{ActiveTurn, Inheritance},
    capacity::{Capacity, Place},
    journal::TurnJournal,
    recovery::{OpenTurns, close_as_stored, stored_result},
    request::{Circumstances, TurnRequest, Work, check_prompt},
    step::Step,
};
use crate::{
    config::SessionLimits,
    error::SessionError,
    session::{Finished, NewTurn, Queued, Session},
    sessions::Sessions,
};

const RETRY_ENDING_EVERY: Duration = Duration::from_millis(500);

/// Runs each turn in a task of its own, so that it does not depend on the client that started it.
/// A turn that has been accepted gets exactly one ending, after a panic or a crash too.
pub struct Turns {
    pub(super) sessions: Arc<Sessions>,
    engine: Arc<Engine>,
    tools: Registry,
    active: Mutex<HashMap<TurnId, Arc<ActiveTurn>>>,
    capacity: Capacity,
    /// All that a drain waits for.
    work: TaskTracker,
}

/// Who asks for a turn.
pub(super) enum Origin {
    Client,
    Parent(ParentTurn),
    /// An earlier daemon accepted it, under this id.
    Store(TurnId),
}

/// A turn that has been queued, with all that it needs to run.
struct Run {
    journal: Arc<TurnJournal>,
    request: TurnRequest,
    lineage: Option<Lineage>,
    turn: Arc<ActiveTurn>,
    /// Whether the store has its request.
    is_resumable: bool,
}

/// What a child agent's turn has from the turn that starts it.
pub(super) struct ParentTurn {
    pub(super) lineage: Lineage,
    pub(super) root: Arc<TurnJournal>,
}

impl Turns {
    pub fn new(sessions: Arc<Sessions>, engine: Arc<Engine>, tools: Registry) -> Self {
        let capacity = Capacity::new(sessions.config().limits().max_running_turns);
        Self {
            sessions,
            engine,
            tools,
            active: Mutex::default(),
            capacity,
            work: TaskTracker::new(),
        }
    }

    pub fn tools(&self) -> &Registry {
        &self.tools
    }

    /// Starts a client's turn, and returns once that has its place in its session.
    pub async fn start(self: &Arc<Self>, request: TurnRequest) -> Result<Queued, SessionError> {
        check_prompt(&request.prompt, self.sessions.config().limits().max_frame_bytes)?;
        let _counted = self.admit_work()?;
        self.enqueue(request, Origin::Client, Arc::default()).await
    }

    /// Resolves when the turn has ended, and at once if there is no such turn.
    pub async fn ended(&self, turn_id: &TurnId) {
        if let Some(turn) = self.active(turn_id) {
            turn.result.wait().await;
        }
    }

    /// Waits for the turn, if it has not ended.
    pub async fn result(&self, turn_id: &TurnId) -> Result<TurnResult, SessionError> {
        match self.active(turn_id) {
            Some(turn) => Ok(turn.result.wait().await.clone()),
            None => stored_result(&self.sessions.store, turn_id).await,
        }
    }

    /// Canceling a turn that has ended does nothing.
    pub async fn cancel(&self, turn_id: &TurnId) -> Result<(), SessionError> {
        match self.active(turn_id) {
            Some(turn) => turn.cancel.cancel(),
            None => drop(self.sessions.store.turn(turn_id).await?.ok_or(SessionError::NoTurn)?),
        }
        Ok(())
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
            let origin = Origin::Store(turn.id.as_str().into());
            if let Err(error) = self.enqueue(request, origin, Arc::default()).await {
                self.conclude_alone(turn, Ledger::default().close(Err(error.into()))).await;
            }
        }
        Ok(())
    }

    pub(super) fn active(&self, turn_id: &TurnId) -> Option<Arc<ActiveTurn>> {
        self.active.lock().get(turn_id).cloned()
    }

    /// The one way that a turn starts. A drain does not refuse it: a turn that is being waited for may
    /// still need its children.
    ///
    /// The turn's own task queues it, so that a caller who gives up leaves no turn that nothing runs.
    pub(super) async fn enqueue(
        self: &Arc<Self>,
        request: TurnRequest,
        origin: Origin,
        turn: Arc<ActiveTurn>,
    ) -> Result<Queued, SessionError> {
        let limits = self.sessions.config().limits();
        let new = self.new_turn(&request, &origin, limits);
        let (lineage, root) = match origin {
            Origin::Parent(ParentTurn { lineage, root }) => (Some(lineage), Some(root)),
            Origin::Client | Origin::Store(_) => (None, None),
        };
        let journal = Arc::new(TurnJournal {
            session: self.sessions.session(&request.session_id),
            turn_id: new.id.clone(),
            store: self.sessions.store.clone(),
            accepted: Instant::now(),
            root,
            step: Step::default(),
        });
        let span = debug_span!("turn", session = &*journal.session.id, id = &*journal.turn_id);
        let (reply, replied) = oneshot::channel();
        // It is active before it is stored, since a subscriber who sees it may cancel it at once.
        self.active.lock().insert(new.id.clone(), turn.clone());
        let turns = self.clone();
        let run =
            Box::new(Run { journal, request, lineage, turn, is_resumable: new.is_resumable() });
        let life = async move {
            let queued = Box::pin(run.journal.session.enqueue(new, limits)).await;
            let is_new = queued.as_ref().is_ok_and(|queued| queued.turn_id == run.journal.turn_id);
            if !is_new {
                turns.active.lock().remove(&run.journal.turn_id);
            }
            let _ = reply.send(queued);
            if is_new {
                turns.run_to_its_ending(run).await;
            }
        };
        self.work.spawn(life.instrument(span));
        replied.await.unwrap_or(Err(SessionError::Stopping))
    }

    fn new_turn(&self, request: &TurnRequest, origin: &Origin, limits: SessionLimits) -> NewTurn {
        let is_a_clients = matches!(origin, Origin::Client);
        let submission = Submission {
            key: request.key.clone(),
            request: (is_a_clients && limits.resume_queued_turns)
                .then(|| request.to_stored())
                .flatten(),
        };
        let (id, submission) = match origin {
            Origin::Store(id) => (id.clone(), None),
            Origin::Client | Origin::Parent(_) => (TurnId::generate(), Some(submission)),
        };
        NewTurn {
            id,
            prompt: request.prompt.clone(),
            submission,
            can_be_steered: matches!(request.work, Work::Answer),
            is_delayed: is_a_clients && !self.capacity.has_room(json_bytes(&request.prompt)),
        }
    }

    async fn run_to_its_ending(self: Arc<Self>, run: Box<Run>) {
        let journal = run.journal.clone();
        let TurnJournal { session, turn_id, store, accepted, step, .. } = &*journal;
        let cancel = run.turn.cancel.clone();
        let store_step = async |events, durability| {
            // Its other calls may be running, and nothing more that they do could be stored.
            journal.store(events, durability).await.inspect_err(|_| cancel.cancel())
        };
        let ran = AssertUnwindSafe(self.run(run)).catch_unwind();
        let (last_step, closing) = match step.drive(ran, store_step).await {
            (Ok(None), Ok(_)) => return,
            (Ok(Some(closing)), Ok(last_step)) => (last_step, closing),
            (Err(_panic), Ok(mut last_step)) => {
                let _ = journal.store(std::mem::take(&mut last_step), Durability::Written).await;
                (last_step, Box::pin(close_as_stored(store, turn_id, Halt::interrupted())).await)
            }
            (_, Err(error)) => {
                (Vec::new(), Box::pin(close_as_stored(store, turn_id, error.into())).await)
            }
        };
        Box::pin(self.conclude(session, turn_id, last_step, closing, Some(accepted.elapsed())))
            .await;
    }

    /// None if the daemon stops before the turn has begun, and the next one is to run it.
    async fn run(&self, run: Box<Run>) -> Option<Closing> {
        let Run { journal, turn, is_resumable, .. } = &*run;
        let (journal, cancel, is_resumable) = (journal.clone(), turn.cancel.clone(), *is_resumable);
        let prepared = Box::pin(self.prepare(*run)).instrument(debug_span!("queued"));
        let prepared = tokio::select! {
            biased;
            () = cancel.cancelled() => Err(Halt::Canceled),
            () = self.engine.interrupt().cancelled() => Err(Halt::interrupted()),
            prepared = prepared => prepared.map_err(Halt::from),
        };
        match prepared {
            Ok((spec, task, _place)) => {
                self.sessions.end_hooks.note_use(&spec.session_id);
                let tools = self.tools.for_turn(&spec);
                Some(Box::pin(self.engine.run(spec, task, journal, &tools)).await)
            }
            Err(Halt::Failed(error)) if error.code == ErrorCode::Interrupted && is_resumable => {
                let _ = journal.step.commit(Durability::Synced).await;
                None
            }
            Err(halt) => Some(Ledger::default().close(Err(halt))),
        }
    }

    /// Waits for the turns before this one, and for room to run. Only then is its spec decided, since
    /// they may change the session's model.
    async fn prepare(&self, run: Run) -> Result<(TurnSpec, Task, Option<Place<'_>>), TurnError> {
        let Run { journal, mut request, lineage, turn, .. } = run;
        let TurnJournal { session, turn_id, root, step, .. } = &*journal;
        if session.active_turns().first() != Some(turn_id) {
            // Its first step is far off, and its client is waiting to hear that it is accepted.
            step.commit(Durability::Written).await?;
            session.reach_the_front(turn_id).await;
        }
        let place = match root {
            None => Some(self.capacity.take(json_bytes(&request.prompt)).await),
            Some(_) => None,
        };
        let record = session.peek().await?;
        let config = self.sessions.config();
        request.env = match (self.sessions.environments.get(&session.id), request.env) {
            (Some(of_session), Some(of_turn)) => Some(config.overlay_env(&of_session, &of_turn)),
            (of_session, of_turn) => of_turn.or_else(|| of_session.as_deref().cloned()),
        };
        turn.inheritance.get_or_init(|| Inheritance {
            env: request.env.clone(),
            root: root.as_ref().unwrap_or(&journal).clone(),
            session_approval: record.settings.approval(),
        });
        let (spec, task) = request.resolve(Circumstances {
            turn_id: turn_id.clone(),
            session: &record,
            config: &*config,
            agents: &self.tools.services().agents,
            cancel: turn.cancel.clone(),
            parent: lineage,
        })?;
        Ok((spec, task, place))
    }

    /// Ends a turn that this daemon has not run.
    async fn conclude_alone(self: &Arc<Self>, turn: TurnState, closing: Closing) {
        let turn_id = TurnId::from(turn.id);
        self.active.lock().insert(turn_id.clone(), Arc::default());
        let session = self.sessions.session(&turn.session_id.into());
        self.conclude(&session, &turn_id, Vec::new(), closing, None).await;
    }

    /// Stores the turn's ending, and gives its result to those who wait.
    async fn conclude(
        self: &Arc<Self>,
        session: &Arc<Session>,
        turn_id: &TurnId,
        last_step: Vec<EventKind>,
        closing: Closing,
        took: Option<Duration>,
    ) {
        let finish = |last_step, closing| {
            session.finish(turn_id, last_step, closing).instrument(debug_span!("commit"))
        };
        let Finished { ending, is_owed } = match finish(last_step, closing).await {
            Ok(finished) => finished,
            Err(error) => {
                let closing = close_as_stored(&self.sessions.store, turn_id, error.into()).await;
                // If the session is gone, there is nowhere to store it.
                let if_gone = Finished { ending: closing.ending.clone(), is_owed: false };
                finish(Vec::new(), closing).await.unwrap_or(if_gone)
            }
        };
        log_ending(&session.id, turn_id, &ending, took);
        if let Some(turn) = self.active(turn_id) {
            let _ = turn.result.set(TurnResult::new(
                session.id.to_string(),
                turn_id.to_string(),
                ending,
            ));
        }
        if is_owed {
            self.work.spawn(self.clone().settle_later(session.clone(), turn_id.clone()));
        } else {
            self.active.lock().remove(turn_id);
        }
    }

    /// Until its ending is stored the turn stays active, so that its result can still be had.
    async fn settle_later(self: Arc<Self>, session: Arc<Session>, turn_id: TurnId) {
        let interrupt = self.engine.interrupt();
        while !interrupt.is_cancelled() {
            interrupt.run_until_cancelled(tokio::time::sleep(RETRY_ENDING_EVERY)).await;
            if let Ok(()) | Err(SessionError::NoSession) = session.settle().await {
                self.active.lock().remove(&turn_id);
                return;
            }
        }
    }
}

fn log_ending(session: &str, turn: &str, ending: &Ending, took: Option<Duration>) {
    let code = ending.error.as_ref().map(|error| error.code.to_string());
    let took_ms = took.map(|took| took.as_millis());
    tracing::info!(session, turn, status = ?ending.status, code, rounds = ending.rounds, took_ms, "turn ended");
}
