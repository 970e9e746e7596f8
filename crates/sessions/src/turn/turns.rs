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
use turnhouse_engine::{Closing, Engine, Halt, Ledger, Lineage, Task, TurnId, TurnSpec};
use turnhouse_protocol::{Content, TurnError, TurnResult};
use turnhouse_store::StoreError;
use turnhouse_tools::Registry;

use super::{
    active::{ActiveTurn, Inheritance},
    journal::TurnJournal,
    recovery::{close_interrupted, stored_result},
    request::{Circumstances, TurnRequest, Work, check_prompt},
};
use crate::{
    error::SessionError,
    session::{Finished, NewTurn, Session},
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
    /// All that a drain waits for.
    work: TaskTracker,
}

/// What a child agent's turn has from the turn that starts it.
pub(super) struct ParentTurn {
    pub(super) lineage: Lineage,
    pub(super) root: Arc<TurnJournal>,
}

impl Turns {
    pub fn new(
        sessions: Arc<Sessions>,
        engine: Arc<Engine>,
        tools: Registry,
        work: TaskTracker,
    ) -> Self {
        Self { sessions, engine, tools, active: Mutex::default(), work }
    }

    pub fn tools(&self) -> &Registry {
        &self.tools
    }

    /// Starts a client's turn, and returns once that is on disk.
    pub async fn start(self: &Arc<Self>, request: TurnRequest) -> Result<TurnId, SessionError> {
        check_prompt(&request.prompt, self.sessions.config().limits().max_frame_bytes)?;
        let _counted = self.admit_work()?;
        self.enqueue(request, None, Arc::default()).await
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

    /// Ends the turns that the last daemon left open. It comes before any new turn.
    pub async fn recover(self: &Arc<Self>) -> Result<(), StoreError> {
        let store = &self.sessions.store;
        for turn in store.unfinished_turns().await? {
            let closing =
                close_interrupted(store, &turn.session_id, &turn.id, turn.queued_seq).await?;
            let turn_id = TurnId::from(turn.id);
            self.active.lock().insert(turn_id.clone(), Arc::default());
            self.conclude(self.sessions.session(&turn.session_id.into()), turn_id, closing, None)
                .await;
        }
        Ok(())
    }

    pub(super) fn active(&self, turn_id: &TurnId) -> Option<Arc<ActiveTurn>> {
        self.active.lock().get(turn_id).cloned()
    }

    /// The one way that a turn starts, for a client or for a parent. A drain does not refuse it: a
    /// turn that is being waited for may still need its children.
    ///
    /// The turn's own task queues it, so that a caller who gives up leaves no turn that nothing runs.
    pub(super) async fn enqueue(
        self: &Arc<Self>,
        request: TurnRequest,
        parent: Option<ParentTurn>,
        turn: Arc<ActiveTurn>,
    ) -> Result<TurnId, SessionError> {
        let (lineage, root) = parent.map(|parent| (parent.lineage, parent.root)).unzip();
        let journal = Arc::new(TurnJournal {
            session: self.sessions.session(&request.session_id),
            turn_id: TurnId::generate(),
            store: self.sessions.store.clone(),
            accepted: Instant::now(),
            root,
        });
        let span = debug_span!("turn", session = &*journal.session.id, id = &*journal.turn_id);
        let (reply, replied) = oneshot::channel();
        let turns = self.clone();
        let life = async move {
            let queued = turns.accept(&journal, &request, turn.clone()).await;
            let is_new = queued.as_ref().is_ok_and(|id| *id == journal.turn_id);
            if !is_new {
                turns.active.lock().remove(&journal.turn_id);
            }
            let _ = reply.send(queued);
            if is_new {
                turns.run_to_its_ending(journal, request, lineage, turn).await;
            }
        };
        self.work.spawn(life.instrument(span));
        replied.await.unwrap_or(Err(SessionError::Stopping))
    }

    /// Stores the turn. Gives its id, or that of an earlier turn with the same key.
    async fn accept(
        &self,
        TurnJournal { session, turn_id, .. }: &TurnJournal,
        request: &TurnRequest,
        turn: Arc<ActiveTurn>,
    ) -> Result<TurnId, SessionError> {
        let new = NewTurn {
            id: turn_id.clone(),
            prompt: request.prompt.clone(),
            key: request.key.clone(),
            can_be_steered: matches!(request.work, Work::Answer),
        };
        // It is active before it is stored, since a subscriber who sees it may cancel it at once.
        self.active.lock().insert(turn_id.clone(), turn);
        session
            .enqueue(new, self.sessions.config().limits())
            .instrument(debug_span!("commit"))
            .await
    }

    async fn run_to_its_ending(
        self: Arc<Self>,
        journal: Arc<TurnJournal>,
        request: TurnRequest,
        parent: Option<Lineage>,
        turn: Arc<ActiveTurn>,
    ) {
        let TurnJournal { session, turn_id, store, accepted, .. } = &*journal;
        let ran = AssertUnwindSafe(self.run(&journal, request, parent, &turn)).catch_unwind();
        let closing = match ran.await {
            Ok(closing) => closing,
            Err(_panic) => close_interrupted(store, &session.id, turn_id, 0)
                .await
                .unwrap_or_else(|_| Ledger::default().close(Err(Halt::interrupted()))),
        };
        self.conclude(session.clone(), turn_id.clone(), closing, Some(accepted.elapsed())).await;
    }

    async fn run(
        &self,
        journal: &Arc<TurnJournal>,
        request: TurnRequest,
        parent: Option<Lineage>,
        turn: &ActiveTurn,
    ) -> Closing {
        let prepared =
            self.prepare(journal, request, parent, turn).instrument(debug_span!("queued"));
        let prepared = tokio::select! {
            biased;
            () = turn.cancel.cancelled() => Err(Halt::Canceled),
            () = self.engine.interrupt().cancelled() => Err(Halt::interrupted()),
            prepared = prepared => prepared.map_err(Halt::from),
        };
        match prepared {
            Ok((spec, task)) => {
                self.sessions.end_hooks.note_use(&spec.session_id);
                let tools = self.tools.for_turn(&spec);
                self.engine.run(spec, task, journal.clone(), &tools).await
            }
            Err(halt) => Ledger::default().close(Err(halt)),
        }
    }

    /// Waits for the turns before this one. Only then is its spec decided, since they may change
    /// the session's model.
    async fn prepare(
        &self,
        journal: &Arc<TurnJournal>,
        mut request: TurnRequest,
        parent: Option<Lineage>,
        turn: &ActiveTurn,
    ) -> Result<(TurnSpec, Task), TurnError> {
        let TurnJournal { session, turn_id, root, .. } = &**journal;
        session.reach_the_front(turn_id).await;
        let record = session.describe().await?;
        let config = self.sessions.config();
        request.env = match (self.sessions.environments.get(&session.id), request.env) {
            (Some(of_session), Some(of_turn)) => Some(config.overlay_env(&of_session, &of_turn)),
            (of_session, of_turn) => of_turn.or_else(|| of_session.as_deref().cloned()),
        };
        turn.inheritance.get_or_init(|| Inheritance {
            env: request.env.clone(),
            root: root.as_ref().unwrap_or(journal).clone(),
            session_approval: record.settings.approval(),
        });
        request.resolve(Circumstances {
            turn_id: turn_id.clone(),
            session: &record,
            config: &*config,
            agents: &self.tools.services().agents,
            cancel: turn.cancel.clone(),
            parent,
        })
    }

    /// Stores the turn's ending, and gives its result to those who wait.
    async fn conclude(
        self: &Arc<Self>,
        session: Arc<Session>,
        turn_id: TurnId,
        closing: Closing,
        took: Option<Duration>,
    ) {
        // If the session is gone, there is nowhere to store it.
        let if_gone = Finished { ending: closing.ending.clone(), is_stored: true };
        let finished = session.finish(&turn_id, closing).instrument(debug_span!("commit")).await;
        let Finished { ending, is_stored } = finished.unwrap_or(if_gone);
        let code = ending.error.as_ref().map(|error| error.code.to_string());
        tracing::info!(
            session = &*session.id,
            turn = &*turn_id,
            status = ?ending.status,
            code,
            rounds = ending.rounds,
            took_ms = took.map(|took| took.as_millis()),
            "turn ended"
        );
        if let Some(turn) = self.active(&turn_id) {
            let _ = turn.result.set(TurnResult::new(
                session.id.to_string(),
                turn_id.to_string(),
                ending,
            ));
        }
        if is_stored {
            self.active.lock().remove(&turn_id);
        } else {
            self.work.spawn(self.clone().settle_later(session, turn_id));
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
