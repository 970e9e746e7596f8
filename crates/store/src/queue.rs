//! The async side of writing: a bounded queue to the thread that commits.

use rusqlite::Connection;
use tokio::sync::{mpsc, oneshot};
use turnhouse_home::{Bell, Durability};

use crate::{Result, StoreError, writer::Writer};

const QUEUE_JOBS: usize = 4096;

/// The statements of one caller's change.
pub(crate) type Change = dyn Fn(&Connection) -> Result<()> + Send;
pub(crate) type Chore = Box<dyn FnOnce(&mut Writer) + Send>;

pub(crate) enum Job {
    /// It shares a transaction, and a sync, with whatever else is waiting.
    Write(Write),
    /// It has the writer to itself, after the writes that are waiting.
    Chore(Chore),
}

pub(crate) struct Write {
    pub(crate) apply: Box<Change>,
    pub(crate) durability: Durability,
    pub(crate) done: oneshot::Sender<Result<()>>,
}

#[derive(Clone)]
pub(crate) struct Queue {
    jobs: mpsc::Sender<Job>,
    bell: Bell,
}

impl Queue {
    pub(crate) fn new(bell: Bell) -> (Self, mpsc::Receiver<Job>) {
        let (jobs, queued) = mpsc::channel(QUEUE_JOBS);
        (Self { jobs, bell }, queued)
    }

    /// `apply` is atomic, and runs again if the transaction that it shared has failed.
    pub(crate) async fn write(
        &self,
        durability: Durability,
        apply: impl Fn(&Connection) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.submit(|done| Job::Write(Write { apply: Box::new(apply), durability, done })).await
    }

    pub(crate) async fn chore<T: Send + 'static>(
        &self,
        chore: impl FnOnce(&mut Writer) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.submit(|done| Job::Chore(Box::new(|writer| drop(done.send(chore(writer)))))).await
    }

    async fn submit<T>(&self, job: impl FnOnce(oneshot::Sender<Result<T>>) -> Job) -> Result<T> {
        let (done, result) = oneshot::channel();
        self.jobs.send(job(done)).await.map_err(|_| StoreError::Stopped)?;
        self.bell.ring();
        result.await.map_err(|_| StoreError::Stopped)?
    }
}
