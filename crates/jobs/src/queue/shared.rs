//! A team's queue. Its rules are the functions in the `team` crate's `schema/3_jobs.sql`.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::json;
use tokio::sync::watch;
use turnhouse_team::{Database, Member};

use super::store::{
    Claim, Cursor, Ended, LeaseId, NewJob, Orders, PAGE, Presence, Progress, Selection, Store,
    Topic,
};
use crate::{
    error::QueueError,
    job::{Job, State},
};

pub(super) struct SharedStore {
    database: Database,
    me: i32,
    /// A worker has news far more often than anyone needs to hear it.
    news: watch::Sender<()>,
}

impl SharedStore {
    pub(super) fn new(Member { database, id, .. }: Member) -> Self {
        Self { news: database.announcer(channel(Topic::News)), database, me: id }
    }

    async fn notify(&self, topic: Topic) {
        self.database.notify(channel(topic)).await;
    }
}

fn channel(topic: Topic) -> &'static str {
    match topic {
        Topic::Work => "turnhouse_work",
        Topic::Orders => "turnhouse_orders",
        Topic::News => "turnhouse_news",
    }
}

#[async_trait]
impl Store for SharedStore {
    async fn submit(&self, batch: &str, jobs: Arc<[NewJob]>) -> Result<(), QueueError> {
        let sql = "SELECT turnhouse.submit($1, $2, $3::text::jsonb)";
        self.database
            .patient()
            .execute(sql, &[&self.me, &batch, &serde_json::to_string(&jobs)?])
            .await?;
        self.notify(Topic::Work).await;
        Ok(())
    }

    async fn list(&self, selection: &Selection) -> Result<Vec<Job>, QueueError> {
        let Selection { names, thread, states, limit } = selection;
        let skips_the_completed = !states.is_empty() && !states.contains(&State::Completed);
        // A statement for each kind of selection, so that each has a plan that uses an index.
        let conditions = [
            if names.is_some() {
                "id = ANY ($1::text[] || ARRAY(SELECT id FROM turnhouse.jobs WHERE batch = ANY ($1)))"
            } else {
                "$1::text[] IS NULL"
            },
            if thread.is_some() { "thread = $2" } else { "$2::text IS NULL" },
            if states.is_empty() { "$3::text[] = '{}'" } else { "state = ANY ($3)" },
            if skips_the_completed { "state <> 'completed'" } else { "true" },
        ]
        .join(" AND ");
        // A few among many are found by their own index, and not by going through all from the newest.
        let are_few = names.is_some() || thread.is_some() || skips_the_completed;
        let order = if are_few { "place + 0" } else { "place" };
        let parts = selection.views().map(|view| {
            format!("(SELECT place, job FROM turnhouse.{view} WHERE {conditions} ORDER BY {order} DESC LIMIT $4)")
        });
        let parts = Vec::from_iter(parts).join(" UNION ALL ");
        let sql = format!("SELECT job::text FROM ({parts}) AS listed ORDER BY place DESC LIMIT $4");
        let states = Vec::from_iter(states.iter().map(ToString::to_string));
        Ok(self.database.fetch(&sql, &[names, thread, &states, &limit.map(i64::from)]).await?)
    }

    async fn spec(&self, id: &str) -> Result<Option<String>, QueueError> {
        Ok(self
            .database
            .fetch("SELECT to_json(spec)::text FROM turnhouse.jobs WHERE id = $1", &[&id])
            .await?
            .pop())
    }

    async fn ended(&self, ids: &[String]) -> Result<Vec<Ended>, QueueError> {
        let sql = "SELECT json_build_object('job', job, 'outcome', outcome)::text FROM turnhouse.ended_jobs
            WHERE id = ANY (ARRAY(SELECT id FROM turnhouse.endings WHERE id = ANY ($1) LIMIT $2)) ORDER BY place";
        Ok(self.database.patient().fetch(sql, &[&ids, &PAGE]).await?)
    }

    async fn events(&self, id: &str, after: Cursor) -> Result<Vec<(i32, i64, String)>, QueueError> {
        let sql = "SELECT json_build_array(epoch, seq, event)::text FROM turnhouse.events
            WHERE job = $1 AND (epoch, seq) > ($2, $3) ORDER BY epoch, seq LIMIT $4";
        Ok(self.database.fetch(sql, &[&id, &after.epoch, &after.seq, &PAGE]).await?)
    }

    async fn cancel(&self, ids: &[String]) -> Result<Vec<String>, QueueError> {
        let sql = "SELECT to_json(turnhouse.cancel($1, $2))::text";
        let canceled = self.database.patient().fetch(sql, &[&self.me, &ids]).await?;
        self.notify(Topic::Orders).await;
        self.notify(Topic::News).await;
        Ok(canceled)
    }

    async fn answer(
        &self,
        id: &str,
        approval_id: &str,
        answer: String,
    ) -> Result<bool, QueueError> {
        let sql = "SELECT turnhouse.answer($1, $2, $3, $4)::text";
        let is_taken =
            self.database.fetch_one(sql, &[&self.me, &id, &approval_id, &answer]).await?;
        self.notify(Topic::Orders).await;
        Ok(is_taken)
    }

    async fn delete(&self, ids: &[String]) -> Result<Vec<String>, QueueError> {
        let sql = "SELECT to_json(turnhouse.forget($1, $2))::text";
        Ok(self.database.patient().fetch(sql, &[&self.me, &ids]).await?)
    }

    async fn reap(&self) -> Result<(), QueueError> {
        if self.database.fetch_one::<u64>("SELECT turnhouse.reap($1)::text", &[&self.me]).await? > 0
        {
            self.notify(Topic::Work).await;
            self.notify(Topic::News).await;
        }
        Ok(())
    }

    fn listen(&self, topic: Topic) -> watch::Receiver<()> {
        self.database.listen(channel(topic))
    }

    async fn claim(&self, worker: &Presence, most: u16) -> Result<Vec<Claim>, QueueError> {
        let sql = "SELECT turnhouse.claim($1, $2, $3, $4)::text";
        Ok(self
            .database
            .fetch(sql, &[&self.me, &worker.labels, &i32::from(most), &worker.lease_ms])
            .await?)
    }

    async fn renew(
        &self,
        worker: &Presence,
        leases: &[LeaseId],
    ) -> Result<Vec<Orders>, QueueError> {
        let sql = "SELECT turnhouse.renew($1, $2::text::jsonb, $3::text::jsonb)::text";
        Ok(self
            .database
            .fetch(sql, &[&self.me, &json!(worker).to_string(), &json!(leases).to_string()])
            .await?)
    }

    async fn leave(&self, worker: &Presence) -> Result<(), QueueError> {
        self.database.execute("SELECT turnhouse.leave($1, $2)", &[&self.me, &worker.id]).await?;
        self.notify(Topic::News).await;
        Ok(())
    }

    async fn start(
        &self,
        LeaseId { job_id, epoch }: &LeaseId,
        session_id: &str,
    ) -> Result<bool, QueueError> {
        let sql = "SELECT turnhouse.start($1, $2, $3, $4)::text";
        Ok(self.database.fetch_one(sql, &[&self.me, job_id, epoch, &session_id]).await?)
    }

    async fn report(
        &self,
        LeaseId { job_id, epoch }: &LeaseId,
        progress: Arc<Progress>,
    ) -> Result<bool, QueueError> {
        let sql = "SELECT turnhouse.report($1, $2, $3, $4::text::jsonb, $5)::text";
        let fields = serde_json::to_string(&progress)?;
        let holds = self
            .database
            .patient()
            .fetch_one(sql, &[&self.me, job_id, epoch, &fields, &progress.outcome])
            .await?;
        self.news.send_replace(());
        if progress.state.is_some_and(|state| state != State::Completed) {
            // It may have gone back to the queue.
            self.notify(Topic::Work).await;
        }
        Ok(holds)
    }
}
