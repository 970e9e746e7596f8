//! The turns whose endings are not in the store yet, and the one way that they get there.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::{Instrument, debug_span};
use turnhouse_engine::{Closing, Lease, TurnId};
use turnhouse_protocol::{
    Ending, EventKind, TurnResult,
    api::{Approval, Environment},
};
use turnhouse_store::Store;

use super::{journal::TurnJournal, recovery::close_as_stored};
use crate::{
    error::SessionError,
    session::{Finished, Session},
};

const RETRY_ENDING_EVERY: Duration = Duration::from_millis(500);

pub(super) struct ActiveTurns {
    turns: Mutex<HashMap<TurnId, Arc<ActiveTurn>>>,
    store: Store,
    /// Ends the attempts to store an ending that is owed.
    interrupt: CancellationToken,
    /// A drain waits for those attempts.
    work: TaskTracker,
}

#[derive(Default)]
pub(super) struct ActiveTurn {
    pub(super) cancel: CancellationToken,
    pub(super) lease: Option<Lease>,
    pub(super) result: SetOnce<TurnResult>,
    /// Set as it begins to run.
    pub(super) inheritance: OnceLock<Inheritance>,
}

/// What a turn's children get from it, besides its settings.
pub(super) struct Inheritance {
    pub(super) env: Option<Environment>,
    /// The journal of the turn that a client started, whose approvers every descendant asks.
    pub(super) root: Arc<TurnJournal>,
    /// That of the turn's session, which the turn itself may have overridden.
    pub(super) session_approval: Approval,
}

impl ActiveTurns {
    pub(super) fn new(store: Store, interrupt: CancellationToken, work: TaskTracker) -> Self {
        Self { turns: Mutex::default(), store, interrupt, work }
    }

    pub(super) fn get(&self, turn_id: &TurnId) -> Option<Arc<ActiveTurn>> {
        self.turns.lock().get(turn_id).cloned()
    }

    pub(super) fn insert(&self, turn_id: TurnId, turn: Arc<ActiveTurn>) {
        self.turns.lock().insert(turn_id, turn);
    }

    pub(super) fn remove(&self, turn_id: &TurnId) {
        self.turns.lock().remove(turn_id);
    }

    /// Stores the turn's ending, and gives its result to those who wait.
    pub(super) async fn conclude(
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
                let closing = close_as_stored(&self.store, turn_id, error.into()).await;
                // If the session is gone, there is nowhere to store it.
                let if_gone = Finished { ending: closing.ending.clone(), is_owed: false };
                finish(Vec::new(), closing).await.unwrap_or(if_gone)
            }
        };
        log_ending(&session.id, turn_id, &ending, took);
        if let Some(turn) = self.get(turn_id) {
            let _ = turn.result.set(TurnResult::new(
                session.id.to_string(),
                turn_id.to_string(),
                ending,
            ));
        }
        if is_owed {
            self.work.spawn(self.clone().settle_later(session.clone(), turn_id.clone()));
        } else {
            self.remove(turn_id);
        }
    }

    /// Until its ending is stored the turn stays active, so that its result can still be had.
    async fn settle_later(self: Arc<Self>, session: Arc<Session>, turn_id: TurnId) {
        let interrupt = &self.interrupt;
        while !interrupt.is_cancelled() {
            interrupt.run_until_cancelled(tokio::time::sleep(RETRY_ENDING_EVERY)).await;
            if let Ok(()) | Err(SessionError::NoSession) = session.settle().await {
                self.remove(&turn_id);
                return;
            }
        }
    }
}

pub(super) fn log_ending(session: &str, turn: &str, ending: &Ending, took: Option<Duration>) {
    let code = ending.error.as_ref().map(|error| error.code.to_string());
    let took_ms = took.map(|took| took.as_millis());
    tracing::info!(session, turn, status = ?ending.status, code, rounds = ending.rounds, took_ms, "turn ended");
}
