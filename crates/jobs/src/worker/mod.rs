//! The worker: it claims jobs while it has a free slot, and keeps their leases.
//!
//! - `attempt` takes one job from its claim to its ending.
//! - `session` finds or makes the job's session, in a `folder`, and with the `history` of the jobs before it.
//! - A folder comes from a `mirror` of its repository, and leaves a `diff`. Both run `git`.
//! - `turn` runs the turn, with events going one way and orders the other.
//! - `holding` is the leases, and `link` the way to the daemon.

mod attempt;
mod diff;
mod folder;
mod git;
mod history;
mod holding;
mod link;
mod mirror;
mod session;
mod turn;

use std::{convert::Infallible, fmt::Display, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use turnhouse_home::{Home, HomeError};
use turnhouse_protocol::{Limits, api::Environment};
use turnhouse_team::TeamError;
use uuid::Uuid;

pub use self::link::Daemon;
use self::{
    folder::Folders,
    holding::{Expiry, Holdings},
    link::DaemonLink,
};
use crate::{
    error::QueueError,
    queue::{Presence, Queue, Topic},
    settings::JobSettings,
};

/// How often it looks for work that no notification has told of, and for leases that have run out.
const POLL: Duration = Duration::from_secs(1);
/// The longest that an order can go unheard.
const LONGEST_RENEWAL: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_millis(200);

type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub struct WorkerOptions {
    /// Its slots, labels and lease.
    pub settings: JobSettings,
    /// Gives `[jobs]` and `[limits]` as they are now, for what a job is allowed.
    pub read_config: Box<dyn Fn() -> Result<(JobSettings, Limits), BoxError> + Send + Sync>,
    /// What its jobs' turns are given. It has the providers' keys.
    pub env: Environment,
    /// Is told what the worker does, a line at a time.
    pub log: Box<dyn Fn(String) + Send + Sync>,
}

pub struct Worker {
    queue: Queue,
    link: DaemonLink,
    folders: Folders,
    holdings: Holdings,
    options: WorkerOptions,
    id: String,
    draining: CancellationToken,
    interrupted: CancellationToken,
    /// So that a database that stays away is reported once.
    last_trouble: Mutex<Option<String>>,
    /// Why the team will have no more of it.
    dismissal: Mutex<Option<QueueError>>,
}

impl Worker {
    pub fn new(
        home: &Home,
        queue: Queue,
        daemon: impl Daemon,
        options: WorkerOptions,
    ) -> Result<Arc<Self>, HomeError> {
        Ok(Arc::new(Self {
            queue,
            link: DaemonLink::new(daemon),
            folders: Folders::new(home)?,
            holdings: Holdings::default(),
            options,
            id: Uuid::new_v4().to_string(),
            draining: CancellationToken::new(),
            interrupted: CancellationToken::new(),
            last_trouble: Mutex::default(),
            dismissal: Mutex::default(),
        }))
    }

    /// It claims no more, and stops when its jobs have ended. Gives how many those are.
    pub fn drain(&self) -> usize {
        self.draining.cancel();
        self.holdings.count()
    }

    pub fn is_draining(&self) -> bool {
        self.draining.is_cancelled()
    }

    /// Ends its jobs as interrupted. One that has not begun goes back to the queue.
    pub fn interrupt(&self) {
        self.draining.cancel();
        self.interrupted.cancel();
    }

    /// Makes itself known, which also shows that it may use the queue.
    pub async fn announce(&self) -> Result<(), QueueError> {
        self.queue.store.renew(&self.presence(), &[]).await.map(drop)
    }

    /// Works until it has drained. With `until_idle`, it also stops once no job is left, or the daemon has gone.
    pub async fn run(self: &Arc<Self>, until_idle: bool) -> Result<(), QueueError> {
        self.folders.prune().await;
        tokio::select! {
            () = self.keep_claiming(until_idle) => {}
            never = self.keep_renewing() => match never {},
            never = self.keep_reaping() => match never {},
        }
        let _ = timeout(POLL, self.queue.store.leave(&self.presence())).await;
        self.dismissal.lock().take().map_or(Ok(()), Err)
    }

    async fn keep_claiming(self: &Arc<Self>, until_idle: bool) {
        let (mut work, mut attempts) = (self.queue.listen(Topic::Work), JoinSet::new());
        while !self.draining.is_cancelled() {
            while attempts.try_join_next().is_some() {}
            let free = self.options.settings.slots.get() - attempts.len() as u16;
            work.mark_unchanged();
            // With no daemon, a job that it claimed would only be kept from other workers.
            match self.link.client().await {
                Ok(_) if free > 0 => self.claim(free, &mut attempts).await,
                Ok(_) => {}
                Err(_) if until_idle => break,
                Err(error) => self.trouble(error),
            }
            if until_idle && attempts.is_empty() && !self.queue.has_work().await.unwrap_or(false) {
                break;
            }
            let has_room = attempts.len() < self.options.settings.slots.get().into();
            tokio::select! {
                Some(_) = attempts.join_next() => {}
                () = self.draining.cancelled() => {}
                () = changed_or(&mut work, POLL), if has_room => {}
            }
        }
        while attempts.join_next().await.is_some() {}
    }

    async fn claim(self: &Arc<Self>, most: u16, attempts: &mut JoinSet<()>) {
        let expiry = self.expiry();
        for claim in
            self.logged(self.queue.store.claim(&self.presence(), most).await).unwrap_or_default()
        {
            let holding = self.holdings.hold(&claim.lease, expiry);
            attempts.spawn(attempt::run(self.clone(), claim, holding));
        }
    }

    async fn keep_renewing(&self) -> Infallible {
        let mut orders = self.queue.listen(Topic::Orders);
        let usual = (self.lease() / 4).min(LONGEST_RENEWAL);
        loop {
            let (presence, leases, expiry) =
                (self.presence(), self.holdings.leases(), self.expiry());
            let renewed = self.logged(self.queue.store.renew(&presence, &leases).await);
            let pause = if renewed.is_some() { usual } else { RETRY_AFTER };
            self.last_trouble.lock().take_if(|_| renewed.is_some());
            renewed.into_iter().for_each(|orders| self.holdings.renew(&leases, orders, expiry));
            tokio::select! {
                () = changed_or(&mut orders, pause) => {}
                () = self.draining.cancelled(), if !presence.is_draining => {}
            }
        }
    }

    async fn keep_reaping(&self) -> Infallible {
        loop {
            self.logged(self.queue.reap().await);
            sleep(POLL).await;
        }
    }

    fn lease(&self) -> Duration {
        Duration::from_millis(self.presence().lease_ms.unsigned_abs().into())
    }

    /// Taken before the queue is asked, so that it ends no later than the lease that the queue then gives.
    fn expiry(&self) -> Expiry {
        Expiry::from_now(self.lease())
    }

    fn presence(&self) -> Presence {
        let JobSettings { slots, labels, lease_ms, .. } = &self.options.settings;
        Presence {
            id: self.id.clone(),
            labels: labels.clone(),
            slots: slots.get(),
            lease_ms: lease_ms.get().try_into().unwrap_or(i32::MAX),
            is_draining: self.draining.is_cancelled(),
        }
    }

    fn log(&self, line: impl Display) {
        (self.options.log)(line.to_string());
    }

    /// Logs a failure of the queue. If the team refuses this machine, as when it is retired, the worker stops.
    fn logged<T>(&self, answer: Result<T, QueueError>) -> Option<T> {
        match answer {
            Ok(value) => return Some(value),
            Err(error @ QueueError::Team(TeamError::Refused(_) | TeamError::Denied(_))) => {
                *self.dismissal.lock() = Some(error);
                self.interrupt();
            }
            Err(error) => self.trouble(error),
        }
        None
    }

    fn trouble(&self, error: impl Display) {
        let line = format!("warning: {error}");
        if self.last_trouble.lock().replace(line.clone()).as_ref() != Some(&line) {
            self.log(line);
        }
    }
}

async fn changed_or(news: &mut watch::Receiver<()>, pause: Duration) {
    let _ = timeout(pause, news.changed()).await;
}
