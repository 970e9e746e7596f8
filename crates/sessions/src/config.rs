//! What sessions and turns need to know of the user's config.

use std::{num::NonZeroU16, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_engine::{Model, TurnBudget};
use turnhouse_protocol::{Limits, ModelId, TurnError, api::Environment};
use turnhouse_settings::Settings;
use turnhouse_store::SessionRecord;
use turnhouse_workspace::WorkspaceSettings;

/// One version of the config. Where a method takes `env`, None stands for a client that sent none.
pub trait SessionConfig: Send + Sync {
    fn limits(&self) -> SessionLimits;

    fn retention(&self) -> Retention;

    /// The layer beneath every session's settings.
    fn defaults(&self) -> Settings;

    /// A session's limits, completed with the config's.
    fn budget(&self, session: &Limits) -> TurnBudget;

    fn reflection_model(&self) -> Option<ModelId>;

    /// Where calls to the model go, and with whose key.
    fn model(&self, id: ModelId, env: Option<&Environment>) -> Model;

    /// A turn's variables over its session's.
    fn overlay_env(&self, session: &Environment, turn: &Environment) -> Environment;

    /// `settings` are the turn's, over the session's.
    fn workspace(
        &self,
        session: &SessionRecord,
        settings: &Settings,
        env: Option<&Environment>,
    ) -> Result<WorkspaceSettings, TurnError>;

    /// Whether the session's folder is on another machine.
    fn is_remote(&self, session: &SessionRecord) -> bool;
}

#[derive(Clone, Copy)]
pub struct SessionLimits {
    /// Behind a session's running turn. It also bounds the prompts that wait to steer a turn.
    pub max_queued_turns: usize,
    /// In all sessions together. It is read once.
    pub max_running_turns: usize,
    /// Whether a turn that has not begun when the daemon ends is run by the next one.
    pub resume_queued_turns: bool,
    pub max_frame_bytes: usize,
    /// What may wait for each subscriber.
    pub relay_bytes: usize,
    pub hook_timeout: Duration,
}

/// What is not set is kept for ever.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Retention {
    pub(crate) sessions_days: Option<NonZeroU16>,
    pub(crate) spill_days: Option<NonZeroU16>,
}
