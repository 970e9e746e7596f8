use std::sync::{Arc, OnceLock};

use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;
use turnhouse_protocol::{
    TurnResult,
    api::{Approval, Environment},
};

use super::journal::TurnJournal;

/// A turn whose ending is not in the store yet.
#[derive(Default)]
pub(super) struct ActiveTurn {
    pub(super) cancel: CancellationToken,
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
