//! One turn's own task: it queues the turn, waits for its place, runs it, and ends it.
//!
//! Ten thousand of these may be waiting for a model at once. So each large step is boxed, and takes
//! memory only while it runs.

use std::{panic::AssertUnwindSafe, sync::Arc};

use futures_util::FutureExt;
use tokio::sync::oneshot;
use tracing::{Instrument, debug_span};
use turnhouse_engine::{Closing, Halt, Ledger, Lineage, Task, TurnSpec, json_bytes};
use turnhouse_home::Durability;
use turnhouse_protocol::{ErrorCode, EventKind, TurnError};

use super::{
    active::{ActiveTurn, Inheritance},
    capacity::Place,
    journal::TurnJournal,
    recovery::close_as_stored,
    request::{Circumstances, TurnRequest},
    turns::Turns,
};
use crate::{
    error::SessionError,
    session::{NewTurn, Queued},
};

/// A turn that is about to be queued.
pub(super) struct TurnTask {
    pub(super) turns: Arc<Turns>,
    pub(super) journal: Arc<TurnJournal>,
    pub(super) turn: Arc<ActiveTurn>,
    /// Whether the store has its request.
    pub(super) is_resumable: bool,
}

/// What a turn's spec is made from, once its time has come.
pub(super) struct TurnInput {
    pub(super) request: TurnRequest,
    pub(super) lineage: Option<Lineage>,
}

/// A turn that may begin.
struct PreparedTurn<'a> {
    spec: Box<TurnSpec>,
    task: Task,
    _place: Option<Place<'a>>,
}

/// How the turn's work went. None if the daemon stopped before it began, and the next is to run it.
type WorkOutcome = Option<Box<Closing>>;

type QueuedReply = oneshot::Sender<Result<Queued, SessionError>>;

impl TurnTask {
    /// `reply` is told whether the turn has its place in its session.
    // Not async, or the whole turn would be compiled again in each crate that starts one.
    pub(super) fn spawn(self, new: NewTurn, input: TurnInput, reply: QueuedReply) {
        let span = debug_span!("turn", session = &*self.journal.session.id, id = &*new.id);
        self.turns.work.clone().spawn(self.live(new.into(), input.into(), reply).instrument(span));
    }

    async fn live(self, new: Box<NewTurn>, input: Box<TurnInput>, reply: QueuedReply) {
        if !Box::pin(self.enqueue(new, reply)).await {
            return;
        }

        let store_step = async |events, durability| {
            // Its other calls may be running, and nothing more that they do could be stored.
            self.journal.store(events, durability).await.inspect_err(|_| self.turn.cancel.cancel())
        };
        let ran = AssertUnwindSafe(Box::pin(self.run(input))).catch_unwind();
        let (ran, last_step) = self.journal.step.drive(ran, store_step).await;
        Box::pin(self.end(ran, last_step)).await;
    }

    /// False if the turn was refused, or is an earlier one's repeat.
    async fn enqueue(&self, new: Box<NewTurn>, reply: QueuedReply) -> bool {
        let TurnJournal { session, turn_id, .. } = &*self.journal;
        let queued = session.enqueue(*new, self.turns.sessions.config().limits()).await;
        let is_new = queued.as_ref().is_ok_and(|queued| queued.turn_id == *turn_id);
        if !is_new {
            self.turns.active.remove(turn_id);
        }
        let _ = reply.send(queued);
        is_new
    }

    async fn run(&self, input: Box<TurnInput>) -> WorkOutcome {
        let Turns { sessions, engine, tools, .. } = &*self.turns;
        let prepared = tokio::select! {
            biased;
            () = self.turn.cancel.cancelled() => Err(Halt::Canceled),
            () = engine.interrupt().cancelled() => Err(Halt::interrupted()),
            prepared = Box::pin(self.prepare(input)).instrument(debug_span!("queued")) => {
                prepared.map_err(Halt::from)
            }
        };
        let closing = match prepared {
            Ok(PreparedTurn { spec, task, _place }) => {
                sessions.end_hooks.note_use(&spec.session_id);
                let tools = tools.for_turn(&spec);
                Box::pin(engine.run(spec, task, self.journal.clone(), &tools)).await
            }
            Err(Halt::Failed(error))
                if error.code == ErrorCode::Interrupted && self.is_resumable =>
            {
                let _ = self.journal.step.commit(Durability::Synced).await;
                return None;
            }
            Err(halt) => Ledger::default().close(Err(halt)),
        };
        Some(closing.into())
    }

    /// Waits for the turns before this one, and for room to run. Only then is its spec decided, since
    /// they may change the session's model.
    async fn prepare(&self, input: Box<TurnInput>) -> Result<PreparedTurn<'_>, TurnError> {
        let TurnInput { mut request, lineage } = *input;
        let Turns { sessions, capacity, tools, .. } = &*self.turns;
        let TurnJournal { session, turn_id, root, step, .. } = &*self.journal;
        if session.active_turns().first() != Some(turn_id) {
            // Its first step is far off, and its client is waiting to hear that it is accepted.
            step.commit(Durability::Written).await?;
            session.reach_the_front(turn_id).await;
        }
        let place = match root {
            None => Some(capacity.take(json_bytes(&request.prompt)).await),
            Some(_) => None,
        };
        let record = session.peek().await?;
        let config = sessions.config();
        request.env = sessions.environment(&session.id, request.env);
        self.turn.inheritance.get_or_init(|| Inheritance {
            env: request.env.clone(),
            root: root.as_ref().unwrap_or(&self.journal).clone(),
            session_approval: record.settings.approval(),
        });
        let (spec, task) = request.resolve(Circumstances {
            turn_id: turn_id.clone(),
            session: &record,
            config: &*config,
            agents: &tools.services().agents,
            cancel: self.turn.cancel.clone(),
            parent: lineage,
        })?;
        Ok(PreparedTurn { spec: spec.into(), task, _place: place })
    }

    /// After a panic, or a commit that failed, the ending is worked out from what the store has.
    async fn end(
        &self,
        ran: std::thread::Result<WorkOutcome>,
        last_step: Result<Vec<EventKind>, TurnError>,
    ) {
        let TurnJournal { session, turn_id, store, accepted, .. } = &*self.journal;
        let (last_step, closing) = match (ran, last_step) {
            (Ok(None), Ok(_)) => return,
            (Ok(Some(closing)), Ok(last_step)) => (last_step, *closing),
            (Err(_panic), Ok(last_step)) => {
                let _ = self.journal.store(last_step, Durability::Written).await;
                (Vec::new(), Box::pin(close_as_stored(store, turn_id, Halt::interrupted())).await)
            }
            (_, Err(error)) => {
                (Vec::new(), Box::pin(close_as_stored(store, turn_id, error.into())).await)
            }
        };
        self.turns
            .active
            .conclude(session, turn_id, last_step, closing, Some(accepted.elapsed()))
            .await;
    }
}
