//! What is decided about a turn before it starts. A reload of the config changes none of it.

use std::time::Duration;

use tokio_util::sync::CancellationToken;
use turnhouse_catalogue::Configured;
use turnhouse_host::Destination;
use turnhouse_protocol::ModelId;
use turnhouse_settings::Settings;
use turnhouse_workspace::WorkspaceSettings;

use crate::{
    budget::TurnBudget,
    ids::{SessionId, TurnId},
    lineage::Lineage,
    requester::Requester,
    schema::OutputSchema,
};

pub struct TurnSpec {
    pub session_id: SessionId,
    pub turn_id: TurnId,
    /// The turn's, over its session's, over the config's.
    pub settings: Settings,
    pub model: Model,
    /// Tried in order when a call fails for good.
    pub fallbacks: Vec<Model>,
    /// Proposes a corrected input for a tool call that failed.
    pub reflection: Option<Box<Model>>,
    pub workspace: WorkspaceSettings,
    pub output_schema: Option<OutputSchema>,
    pub budget: TurnBudget,
    pub cancel: CancellationToken,
    /// Only that of a turn which has no parent counts.
    pub requester: Requester,
    /// None for a turn that a client started.
    pub parent: Option<Lineage>,
}

/// A model, with what the config and the environment say about reaching it.
pub struct Model {
    pub id: ModelId,
    pub destination: Destination,
    pub configured: Configured,
    /// The provider's own limits on silence, in place of the turn's.
    pub first_token: Option<Duration>,
    pub idle: Option<Duration>,
}
