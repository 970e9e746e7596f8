//! A session, as the engine sees it during one turn.

use std::{path::Path, sync::Arc, time::Instant};

use tokio::sync::oneshot;
use turnhouse_engine::{Answer, History, Journal, Ledger};
use turnhouse_protocol::{Content, ErrorCode, EventKind, TurnError, api::Memory};
use turnhouse_store::StoreError;

use super::{PAGE_BYTES, Sessions, approvals::Approvals, histories::Histories, log::Session};
use crate::api::ApiError;

#[derive(Clone)]
pub(super) struct TurnJournal {
    pub(super) session: Arc<Session>,
    pub(super) turn_id: String,
    accepted: Instant,
    approvals: Arc<Approvals>,
    histories: Arc<Histories>,
    /// For a child agent's turn, the one that a client started.
    pub(super) root: Option<Arc<TurnJournal>>,
}

impl Sessions {
    pub(super) fn journal(&self, session: Arc<Session>, turn_id: &str) -> TurnJournal {
        TurnJournal {
            session,
            turn_id: turn_id.to_owned(),
            accepted: Instant::now(),
            approvals: self.approvals.clone(),
            histories: self.histories.clone(),
            root: None,
        }
    }
}

impl TurnJournal {
    async fn append(&self, events: &[EventKind]) -> Result<(), TurnError> {
        let mut log = self.session.lock().await.map_err(storage_failure)?;
        Ok(log.append(&self.turn_id, events, None).await?)
    }

    fn has_approver(&self) -> bool {
        self.session.approvers.any_since(self.accepted)
    }

    /// The turn's ledger, rebuilt from its events after `after`.
    pub(super) async fn ledger(&self, mut after: u64) -> Result<Ledger, StoreError> {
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
        let mut log = self.session.lock().await.map_err(storage_failure)?;
        log.settle().await?;
        let last_seq = log.record().last_seq;
        drop(log);
        Ok(self.histories.read(&self.session.store, &self.session.id, last_seq).await?)
    }

    async fn record(&self, events: &[EventKind]) -> Result<(), TurnError> {
        self.append(events).await?;
        // The root's log has them too, so that its clients are asked, also when they attach later.
        match (&self.root, events) {
            (
                Some(root),
                [EventKind::ApprovalRequested(_) | EventKind::ApprovalAnswered { .. }],
            ) => root.append(events).await,
            _ => Ok(()),
        }
    }

    fn show(&self, event: EventKind) {
        if let (Some(root), EventKind::Notice { .. }) = (&self.root, &event) {
            root.show(event.clone());
        }
        self.session.relay.show(&self.turn_id, event);
    }

    async fn steering(&self, is_ending: bool) -> Vec<Content> {
        self.session
            .lock()
            .await
            .map(|mut log| log.take_steering(&self.turn_id, is_ending))
            .unwrap_or_default()
    }

    fn await_answer(&self, approval_id: &str) -> Option<oneshot::Receiver<Answer>> {
        let has_approver =
            self.has_approver() || self.root.as_deref().is_some_and(Self::has_approver);
        has_approver.then(|| self.approvals.open(approval_id))
    }

    async fn remember(
        &self,
        workspace: &Path,
        kind: &'static str,
        text: String,
        keep: usize,
    ) -> Result<(), TurnError> {
        Ok(self.session.store.remember(workspace, kind, text, keep).await?)
    }

    async fn recall(
        &self,
        workspace: &Path,
        query: &str,
        count: usize,
    ) -> Result<Vec<Memory>, TurnError> {
        Ok(self.session.store.recall(workspace, query, count).await?)
    }
}

pub(super) fn storage_failure(error: ApiError) -> TurnError {
    TurnError::new(ErrorCode::Storage, error)
}
