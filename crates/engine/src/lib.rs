//! The turn loop and the tool dispatcher. They know nothing of sockets, processes or SQL.

mod budget;
mod dispatch;
mod history;
mod ledger;
mod model;
mod offer;
mod prompt;
mod turn;

use std::{path::PathBuf, sync::Arc};

pub use budget::Budget;
pub use history::History;
pub use ledger::{Halt, Ledger};
pub use offer::Offer;
use tokio_util::sync::CancellationToken;
use turnhouse_gate::Gate;
use turnhouse_home::Home;
use turnhouse_host::Host;
use turnhouse_protocol::{
    Content, EventKind, ModelId, Sampling, TurnError, api::Approval, extension::Endpoint,
};

pub struct Engine {
    pub gate: Arc<Gate>,
    pub host: Arc<Host>,
    pub home: Home,
    /// Ends every turn as `interrupted`.
    pub interrupt: CancellationToken,
}

/// Everything that is decided about a turn before it starts.
pub struct TurnSpec {
    pub session_id: String,
    pub turn_id: String,
    pub prompt: Content,
    pub model: Option<ModelId>,
    pub endpoint: Option<Endpoint>,
    pub cwd: PathBuf,
    pub system: Option<String>,
    pub sampling: Sampling,
    /// The only tools on offer; all of them if none.
    pub tools: Option<Vec<String>>,
    pub approval: Approval,
    pub budget: Budget,
    pub cancel: CancellationToken,
}

/// Where a turn's events go.
pub trait Journal: Clone + Send + Sync + 'static {
    /// The session's messages so far.
    fn history(&self) -> impl Future<Output = Result<History, TurnError>> + Send;

    /// Stores all of the events or none, and only then shows them.
    fn record(&self, events: &[EventKind]) -> impl Future<Output = Result<(), TurnError>> + Send;

    /// Shows a live-only event. It never waits.
    fn show(&self, event: EventKind);
}
