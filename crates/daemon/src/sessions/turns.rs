//! A turn from its acceptance to its one ending. A session runs one at a time.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::sync::{OwnedSemaphorePermit, SetOnce};
use tokio_util::{sync::CancellationToken, task::task_tracker::TaskTrackerToken};
use turnhouse_engine::{Halt, Ledger};
use turnhouse_protocol::{ChildEnding, Content, Ending, EventKind, TurnResult};
use turnhouse_store::StoreError;
use uuid::Uuid;

use super::{
    Request, Sessions, WAITING_BYTES,
    journal::{TurnJournal, storage_failure},
    log::Session,
};
use crate::api::ApiError;

const RETRY_ENDING_EVERY: Duration = Duration::from_millis(500);

/// A turn whose ending is not in the store yet.
#[derive(Clone, Default)]
pub(super) struct ActiveTurn {
    pub(super) cancel: CancellationToken,
    result: Arc<SetOnce<TurnResult>>,
}

impl ActiveTurn {
    pub(super) async fn result(self) -> TurnResult {
        self.result.wait().await.clone()
    }
}

impl Sessions {
    /// Returns once the turn is on disk.
    pub(crate) async fn start_turn(self: &Arc<Self>, request: Request) -> Result<String, ApiError> {
        Ok(self.queue_turn(request).await?.0)
    }

    /// For a repeated key, the turn is the earlier one and has no handle.
    pub(super) async fn queue_turn(
        self: &Arc<Self>,
        request: Request,
    ) -> Result<(String, Option<ActiveTurn>), ApiError> {
        // A turn that is being waited for may still need its children.
        let is_child = request.root().is_some();
        let _counted = if is_child { self.tasks.token() } else { self.admit_work()? };
        let session = self.session(&request.start.session_id);
        let mut log = session.lock().await?;
        let key = request.start.key.as_deref();
        if let Some(key) = key
            && let Some(turn) = self.store.turn_by_key(&session.id, key).await?
        {
            return Ok((turn.id, None));
        }
        if session.line.borrow().len() > self.config().daemon.max_queued_turns {
            return Err(ApiError::Busy("queued turns in this session"));
        }
        let room = session.is_active().then(|| self.room_for(&request.start.prompt)).transpose()?;
        let turn_id = Uuid::now_v7().to_string();
        let turn = self.activate(&turn_id);
        let queued = log
            .append(&turn_id, &[EventKind::turn_queued(request.start.prompt.clone())], key)
            .await;
        queued.inspect_err(|_| drop(self.turns.lock().remove(&turn_id)))?;
        log.line_up(&turn_id, request.can_be_steered());
        drop(log);

        let (sessions, handle, mut journal) =
            (self.clone(), turn.clone(), self.journal(session, &turn_id));
        journal.root = request.root();
        self.tasks.spawn(async move {
            let ran = AssertUnwindSafe(sessions.run(&journal, request, turn.cancel.clone()))
                .catch_unwind();
            let closing = match ran.await {
                Ok(closing) => closing,
                Err(_) => {
                    journal.ledger(0).await.unwrap_or_default().close(Err(Halt::interrupted()))
                }
            };
            drop(room);
            sessions.conclude(journal, &turn, closing).await;
        });
        Ok((turn_id, Some(handle)))
    }

    fn room_for(&self, prompt: &Content) -> Result<OwnedSemaphorePermit, ApiError> {
        let bytes = serde_json::to_vec(prompt).map_or(0, |json| json.len()).min(WAITING_BYTES);
        let room = self.waiting_room.clone().try_acquire_many_owned(bytes as u32);
        room.map_err(|_| ApiError::Busy("large prompts waiting their turn"))
    }

    pub(crate) async fn ended(&self, turn_id: &str) {
        if let Some(turn) = self.active(turn_id) {
            turn.result.wait().await;
        }
    }

    pub(crate) async fn result(&self, turn_id: &str) -> Result<TurnResult, ApiError> {
        if let Some(turn) = self.active(turn_id) {
            return Ok(turn.result().await);
        }
        let turn = self.store.turn(turn_id).await?.ok_or(ApiError::NoTurn)?;
        let seq = turn.finished_seq.ok_or(ApiError::TurnUnfinished)?;
        let stored = self.store.events(&turn.session_id, seq - 1, 0).await?;
        match stored.first().ok_or(ApiError::NoTurn)?.parse()?.kind {
            EventKind::TurnFinished(ending) => {
                Ok(TurnResult::new(turn.session_id, turn.id, ending))
            }
            _ => Err(StoreError::Unreadable.into()),
        }
    }

    /// Canceling a turn that has ended does nothing.
    pub(crate) async fn cancel(&self, turn_id: &str) -> Result<(), ApiError> {
        match self.active(turn_id) {
            Some(turn) => turn.cancel.cancel(),
            None => drop(self.store.turn(turn_id).await?.ok_or(ApiError::NoTurn)?),
        }
        Ok(())
    }

    pub(crate) async fn steer(&self, turn_id: &str, prompt: Content) -> Result<(), ApiError> {
        let turn = self.store.turn(turn_id).await?.ok_or(ApiError::NoTurn)?;
        let session = self.session(&turn.session_id);
        let mut log = session.lock().await?;
        log.steer(turn_id, prompt, |prompt| self.room_for(prompt), &self.config().daemon).await
    }

    /// A drain waits for as long as the token is held.
    pub(crate) fn admit_work(&self) -> Result<TaskTrackerToken, ApiError> {
        // Taken before the check, so that a drain either refuses this work or waits for it.
        let counted = self.tasks.token();
        if self.tasks.is_closed() { Err(ApiError::Stopping) } else { Ok(counted) }
    }

    /// Takes no more turns, and waits for those that it has.
    pub(crate) async fn drain(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Ends the turns that the last daemon left open.
    pub(crate) async fn recover(self: &Arc<Self>) -> Result<(), StoreError> {
        for turn in self.store.unfinished_turns().await? {
            let journal = self.journal(self.session(&turn.session_id), &turn.id);
            let (mut ledger, mut events) = (journal.ledger(turn.queued_seq).await?, Vec::new());
            for child in ledger.open_children() {
                if let Ok(result) = self.result(&child.child_turn_id).await {
                    events.push(EventKind::ChildFinished(ChildEnding::new(child, &result.ending)));
                }
            }
            events.iter().for_each(|event| ledger.observe(event));
            let (last_events, ending) = ledger.close(Err(Halt::interrupted()));
            let closing = ([events, last_events].concat(), ending);
            let turn = self.activate(&journal.turn_id);
            self.conclude(journal, &turn, closing).await;
        }
        Ok(())
    }

    async fn run(
        self: &Arc<Self>,
        journal: &TurnJournal,
        request: Request,
        cancel: CancellationToken,
    ) -> (Vec<EventKind>, Ending) {
        let TurnJournal { session, turn_id, .. } = journal;
        let reach_the_front = async {
            let _ = session.line.subscribe().wait_for(|line| line.first() == Some(turn_id)).await;
            let log = session.lock().await.map_err(storage_failure)?;
            Ok(self.spec(log.record(), journal, request, cancel.clone())?)
        };
        let spec = tokio::select! {
            biased;
            halt = self.engine.stopped(&cancel) => Err(halt),
            spec = reach_the_front => spec,
        };
        match spec {
            Ok(spec) => {
                self.note_use(&session.id);
                self.engine.run(&spec, journal).await
            }
            Err(halt) => Ledger::default().close(Err(halt)),
        }
    }

    async fn conclude(
        self: &Arc<Self>,
        journal: TurnJournal,
        turn: &ActiveTurn,
        (events, ending): (Vec<EventKind>, Ending),
    ) {
        let TurnJournal { session, turn_id, .. } = journal;
        let (ending, is_owed) = match session.lock().await {
            Ok(mut log) => {
                (log.finish(&turn_id, events, ending).await, log.owed_endings().next().is_some())
            }
            Err(_) => (ending, false),
        };
        let code = ending.error.as_ref().map(|error| error.code.to_string());
        tracing::info!(session = session.id, turn = turn_id, status = ?ending.status, code, "turn ended");
        let _ = turn.result.set(TurnResult::new(session.id.clone(), turn_id.clone(), ending));
        if is_owed {
            self.tasks.spawn(self.clone().settle_later(session, turn_id));
        } else {
            self.turns.lock().remove(&turn_id);
        }
    }

    async fn settle_later(self: Arc<Self>, session: Arc<Session>, turn_id: String) {
        let interrupt = &self.engine.interrupt;
        while !interrupt.is_cancelled() {
            interrupt.run_until_cancelled(tokio::time::sleep(RETRY_ENDING_EVERY)).await;
            let is_settled = match session.lock().await {
                Ok(mut log) => log.settle().await.is_ok(),
                Err(error) => matches!(error, ApiError::NoSession),
            };
            if is_settled {
                self.turns.lock().remove(&turn_id);
                return;
            }
        }
    }

    fn activate(&self, turn_id: &str) -> ActiveTurn {
        self.turns.lock().entry(turn_id.to_owned()).or_default().clone()
    }

    fn active(&self, turn_id: &str) -> Option<ActiveTurn> {
        self.turns.lock().get(turn_id).cloned()
    }
}
