//! The queue, and the rules that both of its stores keep.
//!
//! - A claim gives a worker a *lease* on a job, under a new *epoch*. Each of the worker's writes names that epoch, and
//!   is refused once the lease has run out by the store's own clock.
//! - A worker [starts](Store::start) a job in the store before it starts the turn. So a job that the store knows no
//!   session of has had no effect.
//! - When a lease runs out, such a job goes back to the queue. Any other ends as interrupted, unless it is repeatable.
//! - In a team, a job that fails before it has begun goes to a worker on another machine, until all have declined it.
//! - A job gets its ending in the transaction that takes it off the queue, so it gets exactly one.
//! - A write of which the answer was lost can be sent again. A claim cannot, and its lease runs out.

mod local;
mod shared;
mod store;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use turnhouse_client::display::one_line;
use turnhouse_home::{Home, text};
use turnhouse_protocol::Event;
use turnhouse_team::{Database, Member, TeamSettings};
use uuid::Uuid;

pub(crate) use self::store::{Claim, LeaseId, Orders, Presence, Progress, Store, StoredEvent};
pub use self::store::{Cursor, Selection, Topic};
use self::{
    local::LocalStore,
    shared::SharedStore,
    store::{Ended, NewJob},
};
use crate::{
    error::QueueError,
    job::{Answer, Job, JobResult, State},
    spec::Spec,
};

/// How often a repeatable job may begin. One that kills its worker must not go on to kill them all.
const MAX_ATTEMPTS: u32 = 3;
const TITLE_CHARS: usize = 80;
const SUBMIT_PATIENCE: Duration = Duration::from_secs(30);

/// A team's queue, or else this machine's own. Clones share it.
#[derive(Clone)]
pub struct Queue {
    pub(crate) store: Arc<dyn Store>,
    /// This machine's name in it.
    pub(crate) machine: String,
    is_of_a_team: bool,
}

/// The jobs that were submitted together. Its id stands for all of them.
pub struct Batch {
    pub id: String,
    pub jobs: Vec<String>,
}

impl Queue {
    pub async fn open(home: &Home, team: Option<&TeamSettings>) -> Result<Self, QueueError> {
        let Some(team) = team else {
            let store = Arc::new(LocalStore::open(home)?);
            return Ok(Self { store, machine: local::MACHINE.into(), is_of_a_team: false });
        };
        let member = Member::join(home, Database::new(team)?).await?;
        Ok(Self {
            machine: member.name.clone(),
            store: Arc::new(SharedStore::new(member)),
            is_of_a_team: true,
        })
    }

    /// Whether the machine's own queue has jobs that have yet to end, as from before it joined a team.
    pub async fn has_own_work(home: &Home) -> bool {
        local::path(home).exists()
            && async { Self::open(home, None).await?.has_work().await }.await.unwrap_or(false)
    }

    pub fn is_of_a_team(&self) -> bool {
        self.is_of_a_team
    }

    /// Gives a follow-up what it has from the job before it. Any other job stays as it is.
    pub async fn follow(&self, spec: Spec) -> Result<Spec, QueueError> {
        let Some(name) = &spec.after else { return Ok(spec) };
        let Job { job_id, thread, .. } = self.job(name).await?;
        let earlier = self.store.spec(&job_id).await?.ok_or(QueueError::NoJob(job_id))?;
        Ok(Spec { after: Some(thread), ..spec.following(serde_json::from_str(&earlier)?) })
    }

    /// Queues all of them, or none. Each has been [checked](Spec::check), and has been through [`follow`](Self::follow).
    pub async fn submit(&self, specs: Vec<Spec>) -> Result<Batch, QueueError> {
        let batch = hex::encode(&Uuid::new_v4().as_bytes()[10..]);
        let mut jobs = Vec::new();
        for (number, spec) in (1..).zip(specs) {
            let id = format!("{batch}-{number}");
            jobs.push(NewJob {
                thread: spec.after.clone().unwrap_or(id.clone()),
                id,
                title: one_line(text::cut(&spec.prompt, TITLE_CHARS * 8), TITLE_CHARS),
                name: spec.name.clone(),
                labels: spec.labels().to_vec(),
                attempts: if spec.repeatable == Some(true) { MAX_ATTEMPTS } else { 1 },
                spec: serde_json::to_string(&spec)?,
            });
        }
        // If only the answer was lost, giving up would leave jobs that nobody knows of.
        let (ids, deadline) =
            (jobs.iter().map(|job| job.id.clone()).collect(), Instant::now() + SUBMIT_PATIENCE);
        let jobs = Arc::from(jobs);
        loop {
            match self.store.submit(&batch, Arc::clone(&jobs)).await {
                Ok(()) => return Ok(Batch { id: batch, jobs: ids }),
                Err(error) if !error.is_passing() => return Err(error),
                Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(250)).await,
                Err(error) => return Err(QueueError::Unconfirmed { batch, source: error.into() }),
            }
        }
    }

    /// Newest first.
    pub async fn list(&self, selection: &Selection) -> Result<Vec<Job>, QueueError> {
        self.store.list(selection).await
    }

    /// The jobs that have these ids, or are in these batches, in the order of the names.
    pub async fn named(&self, names: &[String]) -> Result<Vec<Job>, QueueError> {
        let names = Vec::from_iter(names.iter().map(|name| name.trim().to_owned()));
        let mut jobs =
            self.list(&Selection { names: Some(names.clone()), ..Selection::default() }).await?;
        let known = HashSet::<&str>::from_iter(
            jobs.iter().flat_map(|job| [&job.job_id, batch_of(&job.job_id)]),
        );
        if let Some(unknown) = names.iter().find(|name| !known.contains(name.as_str())) {
            return Err(QueueError::NoJob(unknown.clone()));
        }
        let places = HashMap::<_, _>::from_iter(
            names.iter().enumerate().rev().map(|(at, name)| (&**name, at)),
        );
        jobs.reverse();
        jobs.sort_by_key(|job| {
            places.get(&*job.job_id).or(places.get(batch_of(&job.job_id))).copied()
        });
        Ok(jobs)
    }

    /// The one job that has this id, or is all of this batch.
    pub async fn job(&self, name: &str) -> Result<Job, QueueError> {
        let found = <[Job; 1]>::try_from(self.named(&[name.to_owned()]).await?);
        found.map(|[job]| job).map_err(|_| QueueError::Several(name.to_owned()))
    }

    /// The results of some of those that have ended. It gives none only if none has.
    pub async fn results(&self, ids: &[String]) -> Result<Vec<JobResult>, QueueError> {
        let result = |Ended { job, outcome }| {
            let outcome = outcome.as_deref().map(serde_json::from_str).transpose()?;
            Ok(JobResult::new(job, outcome))
        };
        self.store.ended(ids).await?.into_iter().map(result).collect()
    }

    /// Some of a job's events after `cursor`, which moves past them. They are those of all its attempts.
    pub async fn events(&self, id: &str, cursor: &mut Cursor) -> Result<Vec<Event>, QueueError> {
        let stored = self.store.events(id, *cursor).await?;
        let mut events = Vec::new();
        for (epoch, seq, event) in stored {
            events.push(serde_json::from_str(&event)?);
            *cursor = Cursor { epoch, seq };
        }
        Ok(events)
    }

    /// Gives the ids of those that had not ended.
    pub async fn cancel(&self, ids: &[String]) -> Result<Vec<String>, QueueError> {
        self.store.cancel(ids).await
    }

    /// False if the request has had its answer, or its job has ended.
    pub async fn answer(
        &self,
        id: &str,
        approval_id: &str,
        answer: &Answer,
    ) -> Result<bool, QueueError> {
        self.store.answer(id, approval_id, serde_json::to_string(answer)?).await
    }

    /// Gives the ids of those that could be deleted.
    pub async fn delete(&self, ids: &[String]) -> Result<Vec<String>, QueueError> {
        self.store.delete(ids).await
    }

    /// Ends the attempts whose leases have run out. Workers do so, and whoever waits, as there may be no worker left.
    pub async fn reap(&self) -> Result<(), QueueError> {
        self.store.reap().await
    }

    /// Whether any job has yet to end.
    pub async fn has_work(&self) -> Result<bool, QueueError> {
        let unfinished = Selection {
            states: vec![State::Queued, State::Running, State::Waiting],
            limit: Some(1),
            ..Selection::default()
        };
        Ok(!self.list(&unfinished).await?.is_empty())
    }

    /// It changes soon after there is such news, as a rule. Poll too.
    pub fn listen(&self, topic: Topic) -> watch::Receiver<()> {
        self.store.listen(topic)
    }
}

fn batch_of(id: &str) -> &str {
    id.split_once('-').map_or(id, |(batch, _)| batch)
}
