use std::{path::Path, sync::Arc, time::Instant};

use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use turnhouse_engine::{ApprovalAnswer, History, Journal, TurnId};
use turnhouse_protocol::{Content, EventKind, TurnError};
use turnhouse_store::Store;

use crate::session::Session;

/// A session, as the engine sees it during one turn.
pub(super) struct TurnJournal {
    pub(super) session: Arc<Session>,
    pub(super) turn_id: TurnId,
    pub(super) store: Store,
    /// An approver who left before this is not waited for.
    pub(super) accepted: Instant,
    /// For a child agent's turn, the journal of the one that a client started.
    pub(super) root: Option<Arc<TurnJournal>>,
}

impl TurnJournal {
    async fn has_approver(&self) -> bool {
        self.session.has_approver(self.accepted).await.unwrap_or(false)
    }
}

impl Journal for TurnJournal {
    fn history(&self) -> BoxFuture<'_, Result<History, TurnError>> {
        Box::pin(async { Ok(self.session.history().await?) })
    }

    fn record<'a>(&'a self, events: &'a [EventKind]) -> BoxFuture<'a, Result<(), TurnError>> {
        use EventKind::{ApprovalAnswered, ApprovalRequested};
        Box::pin(async move {
            self.session.record(&self.turn_id, events.to_vec()).await?;
            match (&self.root, events) {
                // The root's log has these too, so that its clients are asked, even later ones.
                (Some(root), [ApprovalRequested(_) | ApprovalAnswered { .. }]) => {
                    root.record(events).await
                }
                _ => Ok(()),
            }
        })
    }

    fn show(&self, event: EventKind) {
        if let (Some(root), EventKind::Notice { .. }) = (&self.root, &event) {
            root.show(event.clone());
        }
        self.session.show(&self.turn_id, event);
    }

    fn take_steering(&self, is_ending: bool) -> BoxFuture<'_, Vec<Content>> {
        Box::pin(async move {
            self.session.take_steering(&self.turn_id, is_ending).await.unwrap_or_default()
        })
    }

    fn expect_answer<'a>(
        &'a self,
        approval_id: &'a str,
    ) -> BoxFuture<'a, Option<oneshot::Receiver<ApprovalAnswer>>> {
        Box::pin(async {
            if !self.has_approver().await && !self.root.as_ref()?.has_approver().await {
                return None;
            }
            self.session.expect_answer(approval_id.to_owned()).await.ok()
        })
    }

    fn remember_call<'a>(
        &'a self,
        workspace: &'a Path,
        call: String,
    ) -> BoxFuture<'a, Result<(), TurnError>> {
        Box::pin(async { Ok(self.store.remember(workspace, "tool_call", call).await?) })
    }
}
