//! A turn from its acceptance to its one ending. A session runs one at a time.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;
use turnhouse_engine::{Budget, Halt, History, Journal, Ledger, TurnSpec};
use turnhouse_protocol::{
    Ending, ErrorCode, EventKind, TurnError, TurnResult,
    api::{Approval, Environment, TurnStart},
};
use turnhouse_store::{SessionRecord, StoreError};
use uuid::Uuid;

use super::{PAGE_BYTES, Sessions, log::Session};
use crate::api::ApiError;

const RETRY_ENDING_EVERY: Duration = Duration::from_millis(500);

/// A turn whose ending is not in the store yet.
#[derive(Clone, Default)]
pub(super) struct ActiveTurn {
    cancel: CancellationToken,
    result: Arc<SetOnce<TurnResult>>,
}

#[derive(Clone)]
struct TurnJournal {
    session: Arc<Session>,
    turn_id: String,
}

impl Sessions {
    /// Returns once the turn is on disk.
    pub(crate) async fn start_turn(
        self: &Arc<Self>,
        request: TurnStart,
    ) -> Result<String, ApiError> {
        // Taken before the check, so that a drain either refuses this turn or waits for it.
        let _counted = self.tasks.token();
        if self.tasks.is_closed() {
            return Err(ApiError::Stopping);
        }
        let session = self.session(&request.session_id);
        let mut log = session.lock().await?;
        let key = request.key.as_deref();
        if let Some(key) = key
            && let Some(turn) = self.store.turn_by_key(&session.id, key).await?
        {
            return Ok(turn.id);
        }
        if session.line.borrow().len() > self.config.daemon.max_queued_turns {
            return Err(ApiError::Busy("queued turns in this session"));
        }
        let turn_id = Uuid::now_v7().to_string();
        let turn = self.activate(&turn_id);
        let queued =
            log.append(&turn_id, &[EventKind::turn_queued(request.prompt.clone())], key).await;
        queued.inspect_err(|_| drop(self.turns.lock().remove(&turn_id)))?;
        session.line.send_modify(|line| line.push(turn_id.clone()));
        drop(log);

        let (sessions, journal) = (self.clone(), TurnJournal { session, turn_id: turn_id.clone() });
        self.tasks.spawn(async move {
            let ran = AssertUnwindSafe(sessions.run(&journal, request, turn.cancel.clone()))
                .catch_unwind();
            let closing = match ran.await {
                Ok(closing) => closing,
                Err(_) => {
                    journal.ledger(0).await.unwrap_or_default().close(Err(Halt::interrupted()))
                }
            };
            sessions.conclude(journal, &turn, closing).await;
        });
        Ok(turn_id)
    }

    pub(crate) async fn ended(&self, turn_id: &str) {
        if let Some(turn) = self.active(turn_id) {
            turn.result.wait().await;
        }
    }

    pub(crate) async fn result(&self, turn_id: &str) -> Result<TurnResult, ApiError> {
        if let Some(turn) = self.active(turn_id) {
            return Ok(turn.result.wait().await.clone());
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

    /// Takes no more turns, and waits for those that it has.
    pub(crate) async fn drain(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Ends the turns that the last daemon left open.
    pub(crate) async fn recover(self: &Arc<Self>) -> Result<(), StoreError> {
        for turn in self.store.unfinished_turns().await? {
            let journal = TurnJournal { session: self.session(&turn.session_id), turn_id: turn.id };
            let closing = journal.ledger(turn.queued_seq).await?.close(Err(Halt::interrupted()));
            let turn = self.activate(&journal.turn_id);
            self.conclude(journal, &turn, closing).await;
        }
        Ok(())
    }

    async fn run(
        &self,
        journal: &TurnJournal,
        request: TurnStart,
        cancel: CancellationToken,
    ) -> (Vec<EventKind>, Ending) {
        let TurnJournal { session, turn_id } = journal;
        let reach_the_front = async {
            let _ = session.line.subscribe().wait_for(|line| line.first() == Some(turn_id)).await;
            let log = session.lock().await.map_err(storage_failure)?;
            Ok(self.spec(log.record(), turn_id, request, cancel.clone()))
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
        let TurnJournal { session, turn_id } = journal;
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

    fn spec(
        &self,
        record: &SessionRecord,
        turn_id: &str,
        request: TurnStart,
        cancel: CancellationToken,
    ) -> TurnSpec {
        let settings = &record.settings;
        let model =
            request.model.or_else(|| record.model.clone()).or_else(|| self.config.model.clone());
        let env: Option<Environment> = match (self.environments.get(&record.id), request.env) {
            (Some(session), Some(turn)) => Some(session.iter().chain(turn.iter()).collect()),
            (session, turn) => turn.or_else(|| session.as_deref().cloned()),
        };
        let endpoints = self.endpoints(env.as_ref());
        let mut sampling = request.sampling.unwrap_or_default();
        sampling.temperature = sampling.temperature.or(settings.sampling.temperature);
        sampling.max_tokens = sampling.max_tokens.or(settings.sampling.max_tokens);
        let mut tools = request.tools.or_else(|| settings.tools.clone());
        if let (Some(tools), Some(allowed)) = (&mut tools, &settings.tools) {
            tools.retain(|name| allowed.contains(name));
        }
        TurnSpec {
            session_id: record.id.clone(),
            turn_id: turn_id.to_owned(),
            prompt: request.prompt,
            endpoint: model
                .as_ref()
                .and_then(|model| endpoints.resolve(model.plugin(), model.provider())),
            model,
            cwd: settings.cwd.clone(),
            system: request.system.or_else(|| settings.system.clone()),
            sampling,
            tools,
            approval: request
                .approval
                .filter(|_| settings.approval != Approval::ReadOnly)
                .unwrap_or(settings.approval),
            budget: Budget::new(
                &settings.limits,
                &self.config.limits,
                self.config.daemon.max_frame_bytes.0,
            ),
            cancel,
        }
    }

    fn activate(&self, turn_id: &str) -> ActiveTurn {
        self.turns.lock().entry(turn_id.to_owned()).or_default().clone()
    }

    fn active(&self, turn_id: &str) -> Option<ActiveTurn> {
        self.turns.lock().get(turn_id).cloned()
    }
}

impl TurnJournal {
    /// The turn's ledger, rebuilt from its events after `after`.
    async fn ledger(&self, mut after: u64) -> Result<Ledger, StoreError> {
        let mut ledger = Ledger::default();
        loop {
            let page = self.session.store.events(&self.session.id, after, PAGE_BYTES).await?;
            let Some(last) = page.last() else { return Ok(ledger) };
            after = last.seq;
            // One damaged event must not keep the daemon from starting.
            let events = page.iter().filter_map(|stored| stored.parse().ok());
            events
                .filter(|event| event.turn_id == self.turn_id)
                .for_each(|event| ledger.observe(&event.kind));
        }
    }
}

impl Journal for TurnJournal {
    async fn history(&self) -> Result<History, TurnError> {
        // Results that an earlier turn still owes belong in it.
        self.session.lock().await.map_err(storage_failure)?.settle().await?;
        Ok(self.session.history().await?)
    }

    async fn record(&self, events: &[EventKind]) -> Result<(), TurnError> {
        let mut log = self.session.lock().await.map_err(storage_failure)?;
        Ok(log.append(&self.turn_id, events, None).await?)
    }

    fn show(&self, event: EventKind) {
        self.session.relay.show(&self.turn_id, event);
    }
}

fn storage_failure(error: ApiError) -> TurnError {
    TurnError::new(ErrorCode::Storage, error)
}
