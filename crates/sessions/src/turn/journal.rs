use std::{path::Path, sync::Arc, time::Instant};

use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use turnhouse_engine::{ApprovalAnswer, History, Journal, TurnId};
use turnhouse_home::Durability;
use turnhouse_protocol::{Content, EventKind, TurnError, extension::ToolOutput};
use turnhouse_store::Store;

use super::step::StepBuffer;
use crate::session::{Role, Session};

/// A session, as the engine sees it during one turn.
pub(super) struct TurnJournal {
    pub(super) session: Arc<Session>,
    pub(super) turn_id: TurnId,
    pub(super) store: Store,
    /// An approver who left before this is not waited for.
    pub(super) accepted: Instant,
    /// For a child agent's turn, the journal of the one that a client started.
    pub(super) root: Option<Arc<TurnJournal>>,
    pub(super) step: StepBuffer,
}

impl TurnJournal {
    /// Stores one step's events in the session.
    pub(super) async fn store(
        &self,
        events: Vec<EventKind>,
        durability: Durability,
    ) -> Result<(), TurnError> {
        // The root's log has these too, so that its clients are asked, even later ones.
        let is_for_the_root = |event: &&EventKind| {
            self.root.is_some()
                && matches!(
                    event,
                    EventKind::ApprovalRequested(_) | EventKind::ApprovalAnswered { .. }
                )
        };
        let approvals: Vec<_> = events.iter().filter(is_for_the_root).cloned().collect();
        self.session.record(&self.turn_id, events, durability).await?;
        if let Some(root) = self.root.as_ref().filter(|_| !approvals.is_empty()) {
            root.session.record(&root.turn_id, approvals, durability).await?;
        }
        Ok(())
    }

    /// In this session, or in the one that a client started.
    async fn can_ask(&self, role: Role) -> bool {
        for journal in [self].into_iter().chain(self.root.as_deref()) {
            if journal.session.has_approver(role, journal.accepted).await.unwrap_or(false) {
                return true;
            }
        }
        false
    }
}

impl turnhouse_gate::Step for TurnJournal {
    fn commit(&self, durability: Durability) -> BoxFuture<'_, Result<(), TurnError>> {
        Box::pin(self.step.commit(durability))
    }
}

impl Journal for TurnJournal {
    fn history(&self) -> BoxFuture<'_, Result<History, TurnError>> {
        Box::pin(async { Ok(self.session.history().await?) })
    }

    fn record(&self, event: EventKind) {
        self.step.add(event);
    }

    fn show(&self, event: EventKind) {
        if !matches!(event, EventKind::Notice { .. }) {
            return self.session.show(&self.turn_id, event);
        }
        if let Some(root) = &self.root {
            root.show(event.clone());
        }
        // Any other live event follows a commit. A notice could overtake its turn's first events.
        if let Some(event) = self.step.add_if_behind(event) {
            self.session.show(&self.turn_id, event);
        }
    }

    fn take_steering(&self, is_ending: bool) -> BoxFuture<'_, Vec<Content>> {
        Box::pin(async move {
            self.session.take_steering(&self.turn_id, is_ending).await.unwrap_or_default()
        })
    }

    fn has_approver(&self) -> BoxFuture<'_, bool> {
        Box::pin(self.can_ask(Role::Approver))
    }

    fn expect_answer<'a>(
        &'a self,
        approval_id: &'a str,
        widens: bool,
    ) -> BoxFuture<'a, Option<oneshot::Receiver<ApprovalAnswer>>> {
        Box::pin(async move {
            let role = if widens { Role::Widener } else { Role::Approver };
            if !self.can_ask(role).await {
                return None;
            }
            self.session.expect_answer(approval_id.to_owned()).await.ok()
        })
    }

    fn expect_result<'a>(
        &'a self,
        call_id: &'a str,
    ) -> BoxFuture<'a, Result<oneshot::Receiver<ToolOutput>, TurnError>> {
        Box::pin(async { Ok(self.session.expect_result(call_id.to_owned()).await?) })
    }

    fn has_subscriber(&self) -> bool {
        self.session.has_subscriber()
    }

    fn remember_call<'a>(
        &'a self,
        workspace: &'a Path,
        call: String,
    ) -> BoxFuture<'a, Result<(), TurnError>> {
        Box::pin(async { Ok(self.store.remember(workspace, "tool_call", call).await?) })
    }
}
