//! What a queue is kept in.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::{
    error::QueueError,
    job::{Job, State, Summary},
};

/// How many results or events one read gives at most.
pub(super) const PAGE: i64 = 100;

/// What people and models wrote goes in and out as the text of its JSON.
#[async_trait]
pub(crate) trait Store: Send + Sync {
    async fn submit(&self, batch: &str, jobs: Arc<[NewJob]>) -> Result<(), QueueError>;
    async fn list(&self, selection: &Selection) -> Result<Vec<Job>, QueueError>;
    async fn spec(&self, id: &str) -> Result<Option<String>, QueueError>;
    async fn ended(&self, ids: &[String]) -> Result<Vec<Ended>, QueueError>;
    /// Each with its epoch and `seq`.
    async fn events(&self, id: &str, after: Cursor) -> Result<Vec<(i32, i64, String)>, QueueError>;
    async fn cancel(&self, ids: &[String]) -> Result<Vec<String>, QueueError>;
    async fn answer(&self, id: &str, approval_id: &str, answer: String)
    -> Result<bool, QueueError>;
    async fn delete(&self, ids: &[String]) -> Result<Vec<String>, QueueError>;
    async fn reap(&self) -> Result<(), QueueError>;
    fn listen(&self, topic: Topic) -> watch::Receiver<()>;

    /// Leases up to `most` of the oldest jobs that are ready for this worker.
    async fn claim(&self, worker: &Presence, most: u16) -> Result<Vec<Claim>, QueueError>;
    /// Extends those of the leases that still hold, and gives their orders.
    async fn renew(&self, worker: &Presence, leases: &[LeaseId])
    -> Result<Vec<Orders>, QueueError>;
    async fn leave(&self, worker: &Presence) -> Result<(), QueueError>;
    /// Notes that the job may have effects from now on. False if the lease is lost, or the job has been canceled.
    async fn start(&self, lease: &LeaseId, session_id: &str) -> Result<bool, QueueError>;
    /// False if the lease is lost.
    async fn report(&self, lease: &LeaseId, progress: Arc<Progress>) -> Result<bool, QueueError>;
}

#[derive(Clone, Copy)]
pub enum Topic {
    /// A job may be ready to be claimed.
    Work,
    /// A job has been canceled, or a request answered.
    Orders,
    /// A job has new events, or has ended.
    News,
}

/// A job is listed if it meets all that is set.
#[derive(Clone, Default)]
pub struct Selection {
    /// The ids of jobs and of batches.
    pub names: Option<Vec<String>>,
    pub thread: Option<String>,
    /// Any of these.
    pub states: Vec<State>,
    pub limit: Option<u32>,
}

/// A place in a job's events.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    pub(super) epoch: i32,
    pub(super) seq: i64,
}

#[derive(Serialize)]
pub(crate) struct NewJob {
    pub(super) id: String,
    pub(super) thread: String,
    pub(super) name: Option<String>,
    pub(super) title: String,
    pub(super) labels: Vec<String>,
    pub(super) spec: String,
    /// How often it may begin.
    pub(super) attempts: u32,
}

#[derive(Deserialize)]
pub(crate) struct Ended {
    pub(super) job: Job,
    pub(super) outcome: Option<String>,
}

/// A worker, as the team sees it.
#[derive(Clone, Serialize)]
pub(crate) struct Presence {
    pub(crate) id: String,
    pub(crate) labels: Vec<String>,
    pub(crate) slots: u16,
    pub(crate) lease_ms: i32,
    pub(crate) is_draining: bool,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct LeaseId {
    pub(crate) job_id: String,
    pub(crate) epoch: i32,
}

#[derive(Deserialize)]
pub(crate) struct Claim {
    #[serde(flatten)]
    pub(crate) lease: LeaseId,
    pub(crate) thread: String,
    /// How often it has begun before.
    pub(crate) attempts: u32,
    pub(crate) spec: String,
}

/// What others want of a running job.
#[derive(Deserialize)]
pub(crate) struct Orders {
    #[serde(flatten)]
    pub(crate) lease: LeaseId,
    pub(crate) is_canceled: bool,
    /// By the ids of their requests.
    pub(crate) answers: BTreeMap<String, String>,
}

/// What is new of a running job.
#[derive(Default, Serialize)]
pub(crate) struct Progress {
    pub(crate) events: Vec<StoredEvent>,
    /// All of its requests that are open, by their ids.
    pub(crate) asking: BTreeMap<String, String>,
    /// These three end the attempt.
    pub(crate) state: Option<State>,
    pub(crate) summary: Option<Summary>,
    #[serde(skip)]
    pub(crate) outcome: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct StoredEvent {
    pub(crate) seq: u64,
    pub(crate) event: String,
}

impl Selection {
    /// The views that can have such jobs. Both stores have the same two.
    pub(super) fn views(&self) -> impl Iterator<Item = &'static str> {
        let is_wanted = |has_ended| {
            self.states.is_empty() || self.states.iter().any(|it| it.has_ended() == has_ended)
        };
        let views = [("unfinished_jobs", is_wanted(false)), ("ended_jobs", is_wanted(true))];
        views.into_iter().filter_map(|(view, is_wanted)| is_wanted.then_some(view))
    }
}
