//! The team as it is now.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{database::Database, error::TeamError};

const MACHINES: &str = "
    SELECT json_build_object(
        'id', id, 'name', name, 'key', key, 'version', version, 'seen_at_ms', turnhouse.milliseconds(seen_at),
        'first_seq', first_seq, 'records', last_seq, 'rewritten_seq', rewritten_seq,
        'state', CASE WHEN is_retired THEN 'retired' WHEN has_stopped OR seen_at IS NULL THEN 'stopped'
            WHEN seen_at > now() - interval '30 seconds' THEN 'up' ELSE 'quiet' END,
        'running', (SELECT count(*) FROM turnhouse.queue WHERE machine = machines.id),
        'workers', ARRAY(
            SELECT json_build_object('slots', slots, 'labels', labels, 'draining', is_draining)
            FROM turnhouse.workers WHERE machine = machines.id AND alive_until > now() ORDER BY workers.id)
    )::text FROM turnhouse.machines ORDER BY name";

const QUEUE: &str = "
    SELECT row_to_json(counts)::text FROM (SELECT * FROM (
        SELECT count(*) FILTER (WHERE machine IS NULL) AS queued,
            count(*) FILTER (WHERE machine IS NOT NULL AND turnhouse.unanswered(queue) = '{}') AS running,
            count(*) FILTER (WHERE machine IS NOT NULL AND turnhouse.unanswered(queue) <> '{}') AS waiting,
            count(*) FILTER (WHERE machine IS NULL AND NOT EXISTS (
                SELECT FROM turnhouse.workers WHERE labels @> queue.labels AND NOT is_draining AND alive_until > now()
            )) AS without_worker
        FROM turnhouse.queue
    ) AS unfinished, (
        SELECT count(*) FILTER (WHERE state = 'completed') AS completed,
            count(*) FILTER (WHERE state = 'failed') AS failed,
            count(*) FILTER (WHERE state = 'canceled') AS canceled,
            count(*) FILTER (WHERE state = 'interrupted') AS interrupted
        FROM turnhouse.endings WHERE ended_at > now() - interval '24 hours'
    ) AS ended) AS counts";

const UNSAFE_SETTINGS: &str = "
    SELECT to_json(name)::text FROM pg_settings WHERE name IN ('fsync', 'synchronous_commit') AND setting = 'off'";

#[derive(Serialize)]
pub struct Status {
    /// Where the database is.
    pub database: String,
    pub tls: bool,
    pub machines: Vec<Machine>,
    pub queue: Counts,
    /// None if no policy has been set.
    pub policy_revision: Option<i32>,
    /// Settings of the server under which it could forget that a job has begun.
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Machine {
    #[serde(skip_serializing)]
    pub(crate) id: i32,
    pub name: String,
    /// The origin of its checkpoints.
    pub key: String,
    pub version: String,
    pub state: MachineState,
    pub seen_at_ms: Option<i64>,
    /// The `seq` of the first record that it has shipped, and of the last.
    pub first_seq: u64,
    pub records: u64,
    /// The first record that it has shipped and then contradicted.
    pub rewritten_seq: Option<u64>,
    /// How many jobs it holds.
    pub running: u64,
    pub workers: Vec<WorkerInfo>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MachineState {
    Up,
    /// Its daemon said that it was stopping, or has never run.
    Stopped,
    /// Its daemon has said nothing for 30 seconds.
    Quiet,
    Retired,
}

impl fmt::Display for MachineState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Serialize, Deserialize)]
pub struct WorkerInfo {
    pub slots: u64,
    pub labels: Vec<String>,
    pub draining: bool,
}

/// Those that have ended are of the last 24 hours.
#[derive(Serialize, Deserialize)]
pub struct Counts {
    pub queued: u64,
    /// Of the queued, those whose labels no worker has.
    pub without_worker: u64,
    pub running: u64,
    pub waiting: u64,
    pub completed: u64,
    pub failed: u64,
    pub canceled: u64,
    pub interrupted: u64,
}

pub async fn status(database: &Database) -> Result<Status, TeamError> {
    Ok(Status {
        database: database.shared.address.place(),
        tls: database.shared.address.is_encrypted(),
        machines: machines(database).await?,
        queue: database.fetch_one(QUEUE, &[]).await?,
        policy_revision: database
            .fetch_one("SELECT max(revision)::text FROM turnhouse.policies", &[])
            .await?,
        warnings: warnings(database).await?,
    })
}

pub async fn machines(database: &Database) -> Result<Vec<Machine>, TeamError> {
    database.fetch(MACHINES, &[]).await
}

pub async fn warnings(database: &Database) -> Result<Vec<String>, TeamError> {
    let warning = |name: String| {
        format!("the database has {name} = off, so after a crash a job could run twice; turn it on")
    };
    Ok(database.fetch(UNSAFE_SETTINGS, &[]).await?.into_iter().map(warning).collect())
}
