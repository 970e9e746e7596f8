//! The console's questions for the team, answered as the `team` and `job` commands answer them.

use axum::BoxError;
use futures_util::future::BoxFuture;
use serde_json::{Value, from_value, json};
use tokio::sync::OnceCell;
use turnhouse_console::{Team, TeamRequest};
use turnhouse_daemon::jobs_config;
use turnhouse_home::Home;
use turnhouse_jobs::{Answer, Queue};
use turnhouse_team::{Database, TeamSettings, status};

use crate::{commands::job, failure::Failure};

/// The team that this home's config names.
pub(super) struct OwnTeam {
    home: Home,
    settings: TeamSettings,
    database: Database,
    /// Opened when it is first needed, so that the console starts while the database is away.
    queue: OnceCell<Queue>,
}

impl OwnTeam {
    pub(super) fn of(home: &Home) -> Result<Option<Self>, Failure> {
        let Some(settings) = jobs_config(home)?.team else { return Ok(None) };
        let database = Database::new(&settings)?;
        Ok(Some(Self { home: home.clone(), settings, database, queue: OnceCell::new() }))
    }

    async fn queue(&self) -> Result<&Queue, Failure> {
        Ok(self.queue.get_or_try_init(|| Queue::open(&self.home, Some(&self.settings))).await?)
    }
}

impl Team for OwnTeam {
    fn ask(&self, request: TeamRequest) -> BoxFuture<'_, Result<Value, BoxError>> {
        Box::pin(async move {
            Ok(match request {
                TeamRequest::Status => json!(status::status(&self.database).await?),
                TeamRequest::Jobs { states, limit } => {
                    let states = from_value(json!(states))?;
                    json!(job::listing(self.queue().await?, None, states, Some(limit)).await?)
                }
                TeamRequest::Cancel { job_id } => {
                    json!(!self.queue().await?.cancel(&[job_id]).await?.is_empty())
                }
                TeamRequest::Answer { job_id, approval_id, allows, reason } => {
                    let answer = Answer { allows, reason };
                    json!(job::send(self.queue().await?, &job_id, &approval_id, &answer).await?)
                }
            })
        })
    }
}
