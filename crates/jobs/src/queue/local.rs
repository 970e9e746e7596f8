//! The queue of a machine with no team, in a SQLite file that its commands and its worker all open. The machine runs
//! every job, whatever the labels.

use std::{path::PathBuf, sync::Arc, time::Duration};

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, Params, TransactionBehavior, params};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::{sync::watch, task::spawn_blocking, time::sleep};
use turnhouse_home::{Home, files};

use super::store::{
    Claim, Cursor, Ended, LeaseId, NewJob, Orders, PAGE, Presence, Progress, Selection, Store,
    Topic,
};
use crate::{
    error::QueueError,
    job::{Job, State},
};

pub(super) const MACHINE: &str = "local";
/// One that has been released is never edited: a change is a new entry.
const MIGRATIONS: [&str; 1] = [include_str!("local.sql")];
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub(super) struct LocalStore {
    path: PathBuf,
    connection: Arc<Mutex<Connection>>,
}

pub(super) fn path(home: &Home) -> PathBuf {
    home.jobs().join("queue.db")
}

impl LocalStore {
    pub(super) fn open(home: &Home) -> Result<Self, QueueError> {
        let path = path(home);
        files::create_folder(&home.jobs())?;
        // SQLite does not wait for another process that is also turning a new file to WAL.
        let _alone = files::lock(&home.lock_file("queue"), BUSY_TIMEOUT)?;
        let open = || {
            let mut connection = Connection::open(&path)?;
            connection.busy_timeout(BUSY_TIMEOUT)?;
            connection.execute_batch(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON",
            )?;
            let version: usize =
                connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
            for (done, migration) in MIGRATIONS.iter().enumerate().skip(version) {
                let transaction = connection.transaction()?;
                transaction.execute_batch(migration)?;
                transaction.pragma_update(None, "user_version", done + 1)?;
                transaction.commit()?;
            }
            Ok((connection, version))
        };
        match open().map_err(|source| QueueError::Local { path: path.clone(), source })? {
            (_, version) if version > MIGRATIONS.len() => Err(QueueError::Newer(path)),
            (connection, _) => Ok(Self { path, connection: Arc::new(connection.into()) }),
        }
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, QueueError> {
        let Self { path, connection } = self.clone();
        let done = spawn_blocking(move || work(&mut connection.lock()))
            .await
            .map_err(std::io::Error::from)?;
        done.map_err(|source| QueueError::Local { path, source })
    }

    /// `work` is one transaction, and is given the time at which that got the file to itself.
    async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection, i64) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, QueueError> {
        self.with(|connection| {
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let done = work(&transaction, Timestamp::now().as_millisecond())?;
            transaction.commit().map(|()| done)
        })
        .await
    }
}

#[async_trait]
impl Store for LocalStore {
    async fn submit(&self, batch: &str, jobs: Arc<[NewJob]>) -> Result<(), QueueError> {
        let batch = batch.to_owned();
        self.write(move |queue, now| {
            let mut add =
                queue.prepare("INSERT INTO jobs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)")?;
            let mut enqueue = queue.prepare(
                "INSERT INTO queue (place, id, thread, attempts_left) VALUES (?, ?, ?, ?)",
            )?;
            jobs.iter().try_for_each(
                |NewJob { id, thread, name, title, labels, spec, attempts }| {
                    let place = add.insert(params![
                        id,
                        batch,
                        thread,
                        name,
                        title,
                        json!(labels).to_string(),
                        now,
                        spec
                    ])?;
                    enqueue.execute(params![place, id, thread, attempts]).map(drop)
                },
            )
        })
        .await
    }

    async fn list(&self, selection: &Selection) -> Result<Vec<Job>, QueueError> {
        let Selection { names, thread, states, limit } = selection.clone();
        let conditions = [
            if names.is_some() {
                "(id IN (SELECT value FROM json_each(?1)) OR batch IN (SELECT value FROM json_each(?1)))"
            } else {
                "true"
            },
            if thread.is_some() { "thread = ?2" } else { "true" },
            if states.is_empty() { "true" } else { "state IN (SELECT value FROM json_each(?3))" },
        ]
        .join(" AND ");
        let parts = selection
            .views()
            .map(|view| format!("SELECT job, place FROM {view} WHERE {conditions}"));
        let sql =
            format!("{} ORDER BY place DESC LIMIT ?4", Vec::from_iter(parts).join(" UNION ALL "));
        let params = (
            json!(names).to_string(),
            thread,
            json!(states).to_string(),
            limit.map_or(-1, i64::from),
        );
        parsed(self.with(move |queue| texts(queue, &sql, params)).await?)
    }

    async fn spec(&self, id: &str) -> Result<Option<String>, QueueError> {
        let id = id.to_owned();
        Ok(self
            .with(move |queue| texts(queue, "SELECT spec FROM jobs WHERE id = ?", [id]))
            .await?
            .pop())
    }

    async fn ended(&self, ids: &[String]) -> Result<Vec<Ended>, QueueError> {
        let sql = "SELECT json_object('job', json(job), 'outcome', outcome) FROM ended_jobs
            WHERE id IN (SELECT id FROM endings WHERE id IN (SELECT value FROM json_each(?)) LIMIT ?) ORDER BY place";
        let params = (json!(ids).to_string(), PAGE);
        parsed(self.with(move |queue| texts(queue, sql, params)).await?)
    }

    async fn events(&self, id: &str, after: Cursor) -> Result<Vec<(i32, i64, String)>, QueueError> {
        let sql = "SELECT json_array(epoch, seq, event) FROM events
            WHERE job = ? AND (epoch, seq) > (?, ?) ORDER BY epoch, seq LIMIT ?";
        let params = (id.to_owned(), after.epoch, after.seq, PAGE);
        parsed(self.with(move |queue| texts(queue, sql, params)).await?)
    }

    async fn cancel(&self, ids: &[String]) -> Result<Vec<String>, QueueError> {
        let ids = json!(ids).to_string();
        self.write(move |queue, now| {
            let sql = "UPDATE queue SET is_canceled = true WHERE id IN (SELECT value FROM json_each(?)) RETURNING id";
            let canceled = texts(queue, sql, [ids])?;
            for id in texts(queue, "SELECT id FROM queue WHERE is_canceled AND lease_until IS NULL", [])? {
                conclude(queue, &id, State::Canceled, None, now)?;
            }
            Ok(canceled)
        })
        .await
    }

    async fn answer(
        &self,
        id: &str,
        approval_id: &str,
        answer: String,
    ) -> Result<bool, QueueError> {
        let sql = "UPDATE queue SET answers = json_patch(answers, json_object(?2, ?3))
            WHERE id = ?1 AND ?2 IN (SELECT key FROM json_each(asking)) AND ?2 NOT IN (SELECT key FROM json_each(answers))";
        let params = (id.to_owned(), approval_id.to_owned(), answer);
        Ok(self.write(move |queue, _| queue.execute(sql, params)).await? > 0)
    }

    async fn delete(&self, ids: &[String]) -> Result<Vec<String>, QueueError> {
        let sql = "WITH named AS (SELECT id FROM endings WHERE id IN (SELECT value FROM json_each(?)))
            DELETE FROM jobs WHERE id IN named
            AND NOT EXISTS (SELECT 1 FROM jobs AS other WHERE thread = jobs.thread AND id NOT IN named) RETURNING id";
        let ids = json!(ids).to_string();
        self.write(move |queue, _| texts(queue, sql, [ids])).await
    }

    async fn reap(&self) -> Result<(), QueueError> {
        self.write(|queue, now| {
            let lapsed = texts(queue, "SELECT id FROM queue WHERE lease_until <= ?", [now])?;
            lapsed.iter().try_for_each(|id| conclude(queue, id, State::Interrupted, None, now))
        })
        .await
    }

    /// Whatever another process commits counts as news of every kind.
    fn listen(&self, _: Topic) -> watch::Receiver<()> {
        let (sender, receiver) = watch::channel(());
        let store = self.clone();
        tokio::spawn(async move {
            let mut seen = None;
            while !sender.is_closed() {
                let version = store.with(|queue| {
                    queue.pragma_query_value(None, "data_version", |row| row.get::<_, i64>(0))
                });
                let version = version.await.ok();
                if std::mem::replace(&mut seen, version) != version {
                    sender.send_replace(());
                }
                sleep(POLL).await;
            }
        });
        receiver
    }

    async fn claim(&self, worker: &Presence, most: u16) -> Result<Vec<Claim>, QueueError> {
        let sql = "UPDATE queue SET epoch = epoch + 1, lease_until = ? WHERE place IN (
                SELECT place FROM queue AS job WHERE lease_until IS NULL
                    AND NOT EXISTS (SELECT 1 FROM queue WHERE thread = job.thread AND place < job.place)
                ORDER BY place LIMIT ?)
            RETURNING json_object(
                'job_id', id, 'epoch', epoch, 'thread', thread, 'attempts', attempts,
                'spec', (SELECT spec FROM jobs WHERE place = queue.place))";
        let lease_ms = i64::from(worker.lease_ms);
        parsed(self.write(move |queue, now| texts(queue, sql, (now + lease_ms, most))).await?)
    }

    async fn renew(
        &self,
        worker: &Presence,
        leases: &[LeaseId],
    ) -> Result<Vec<Orders>, QueueError> {
        let sql = "UPDATE queue SET lease_until = ?1 + ?2
            WHERE lease_until > ?1 AND (id, epoch) IN (SELECT value ->> 'job_id', value ->> 'epoch' FROM json_each(?3))
            RETURNING json_object(
                'job_id', id, 'epoch', epoch, 'is_canceled', json(iif(is_canceled, 'true', 'false')), 'answers', json(answers))";
        let (lease_ms, leases) = (worker.lease_ms, json!(leases).to_string());
        parsed(self.write(move |queue, now| texts(queue, sql, (now, lease_ms, leases))).await?)
    }

    /// It keeps no list of workers, since the machine has one at a time.
    async fn leave(&self, _: &Presence) -> Result<(), QueueError> {
        Ok(())
    }

    async fn start(&self, lease: &LeaseId, session_id: &str) -> Result<bool, QueueError> {
        let sql = "UPDATE queue SET session_id = ?, attempts = attempts + 1, attempts_left = attempts_left - 1
            WHERE id = ? AND session_id IS NULL";
        let (lease, session_id) = (lease.clone(), session_id.to_owned());
        self.write(move |queue, now| {
            if !holds(queue, &lease, now)? {
                return Ok(false);
            }
            if !texts(queue, "SELECT id FROM queue WHERE id = ? AND is_canceled", [&lease.job_id])?
                .is_empty()
            {
                return conclude(queue, &lease.job_id, State::Canceled, None, now).map(|()| false);
            }
            queue.execute(sql, [session_id, lease.job_id]).map(|_| true)
        })
        .await
    }

    async fn report(&self, lease: &LeaseId, progress: Arc<Progress>) -> Result<bool, QueueError> {
        let lease = lease.clone();
        self.write(move |queue, now| {
            if !holds(queue, &lease, now)? {
                return Ok(false);
            }
            let LeaseId { job_id, epoch } = &lease;
            let mut add =
                queue.prepare_cached("INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?)")?;
            for stored in &progress.events {
                add.execute(params![job_id, epoch, stored.seq, stored.event])?;
            }
            queue.execute(
                "UPDATE queue SET asking = ? WHERE id = ?",
                [&json!(progress.asking).to_string(), job_id],
            )?;
            progress
                .state
                .iter()
                .try_for_each(|state| conclude(queue, job_id, *state, Some(&progress), now))?;
            Ok(true)
        })
        .await
    }
}

fn holds(
    queue: &Connection,
    LeaseId { job_id, epoch }: &LeaseId,
    now: i64,
) -> rusqlite::Result<bool> {
    let sql = "SELECT 1 FROM queue WHERE id = ? AND epoch = ? AND lease_until > ?";
    Ok(queue.query_one(sql, params![job_id, epoch, now], |_| Ok(())).optional()?.is_some())
}

/// The one way that an attempt ends.
fn conclude(
    queue: &Connection,
    id: &str,
    state: State,
    last: Option<&Progress>,
    now: i64,
) -> rusqlite::Result<()> {
    let requeue = "UPDATE queue SET lease_until = NULL, session_id = NULL, asking = '{}', answers = '{}', epoch = epoch + 1
        WHERE id = ? AND NOT is_canceled AND (session_id IS NULL OR attempts_left > 0)";
    if state == State::Interrupted && queue.execute(requeue, [id])? > 0 {
        return Ok(());
    }
    let end = "INSERT INTO endings SELECT id, iif(?2 = 'interrupted' AND is_canceled, 'canceled', ?2), attempts,
        lease_until IS NOT NULL, session_id, ?3, ?4, ?5 FROM queue WHERE id = ?1";
    let (summary, outcome) = last.map(|it| (json!(it.summary).to_string(), &it.outcome)).unzip();
    queue.prepare_cached(end)?.execute(params![id, state.to_string(), now, summary, outcome])?;
    queue.prepare_cached("DELETE FROM queue WHERE id = ?")?.execute([id]).map(drop)
}

/// The first column of each row.
fn texts(queue: &Connection, sql: &str, params: impl Params) -> rusqlite::Result<Vec<String>> {
    queue.prepare_cached(sql)?.query_map(params, |row| row.get(0))?.collect()
}

fn parsed<T: DeserializeOwned>(rows: Vec<String>) -> Result<Vec<T>, QueueError> {
    rows.iter().map(|row| Ok(serde_json::from_str(row)?)).collect()
}
