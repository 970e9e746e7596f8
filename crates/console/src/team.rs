//! A team's machines and jobs, which are in its database and not in the daemon.

use axum::BoxError;
use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::{Value, from_value};

use crate::error::ConsoleError;

/// Each answer is JSON, which the page is given as it is.
pub trait Team: Send + Sync + 'static {
    fn ask(&self, request: TeamRequest) -> BoxFuture<'_, Result<Value, BoxError>>;
}

/// All that the page may ask of a team.
#[derive(Deserialize)]
#[serde(tag = "ask", rename_all = "snake_case", deny_unknown_fields)]
pub enum TeamRequest {
    /// Answered as `team status --json`.
    Status,
    /// The newest jobs that are in any of these states, or with none in any. Answered as `job list --json`.
    Jobs { states: Vec<String>, limit: u32 },
    /// Answered with whether the job had yet to end.
    Cancel { job_id: String },
    /// Allows or denies a call that a job waits with. Answered with whether it still did.
    Answer { job_id: String, approval_id: String, allows: bool, reason: Option<String> },
}

/// The method that carries a [`TeamRequest`].
pub(crate) const METHOD: &str = "team";

pub(crate) async fn call(team: Option<&dyn Team>, params: Value) -> Result<Value, ConsoleError> {
    let team = team.ok_or(ConsoleError::NoTeam)?;
    team.ask(from_value(params)?).await.map_err(ConsoleError::Outside)
}
