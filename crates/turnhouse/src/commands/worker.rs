//! `turnhouse worker`, and the one that starts by itself on a machine with no team.

use std::{error::Error, fs::File, io, num::NonZeroU16, sync::Arc, time::Duration};

use clap::Args;
use futures_util::future::BoxFuture;
use serde_json::json;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    time::{Instant, sleep},
};
use turnhouse_client::Client;
use turnhouse_daemon::{JobsConfig, jobs_config};
use turnhouse_home::{Home, Ownership, files};
use turnhouse_jobs::{Daemon, Queue, Worker, WorkerOptions, check_label};
use turnhouse_protocol::api::Environment;
use turnhouse_team::TeamSettings;
use url::Url;

use crate::{connect, failure::Failure, ui::terminal};

const LOCK_POLL: Duration = Duration::from_millis(20);
/// A command holds the lock for a moment, to see whether a worker does.
const GLANCE: Duration = Duration::from_millis(200);

#[derive(Args)]
pub(crate) struct WorkerArgs {
    /// How many jobs run at once. By default `slots` under [jobs], or 4
    #[arg(long, value_name = "N")]
    slots: Option<NonZeroU16>,
    /// Also take the jobs that ask for this label; may be repeated
    #[arg(long, value_name = "L", value_delimiter = ',', num_args = 1..)]
    label: Vec<String>,
    /// Stop when no job is left, or the daemon stops
    #[arg(long, hide = true)]
    on_demand: bool,
}

pub(crate) async fn run(home: &Home, args: WorkerArgs, json: bool) -> Result<(), Failure> {
    let JobsConfig { team, jobs: mut settings, .. } = jobs_config(home)?;
    settings.slots = args.slots.unwrap_or(settings.slots);
    settings.labels.extend(args.label);
    settings
        .labels
        .iter()
        .try_for_each(|label| check_label(label))
        .map_err(|why| Failure::Usage(why.to_string()))?;
    let (slots, labels) = (settings.slots, settings.labels.clone());
    turnhouse_daemon::allow_many_open_files();
    home.create()?;
    let queue = Queue::open(home, team.as_ref()).await?;

    let config_home = home.clone();
    let read_config =
        Box::new(move || Ok(jobs_config(&config_home).map(|it| (it.jobs, it.limits))?));
    let options = WorkerOptions {
        settings,
        read_config,
        env: job_environment(team.as_ref()),
        log: Box::new(terminal::note),
    };
    let daemon = OwnDaemon { home: home.clone(), may_start: !args.on_demand };
    let worker = Worker::new(home, queue.clone(), daemon, options)?;
    if args.on_demand {
        return run_on_demand(home, &queue, &worker).await;
    }

    // Now, so that a daemon which cannot start is reported here and not to the first job.
    connect::client(home).await?;
    let _only_one = if queue.is_of_a_team() { None } else { Some(wait_for_the_lock(home).await?) };
    let signals = Signals::listen()?;
    worker.announce().await?;
    let listed = String::from_iter(labels.iter().map(|label| format!(", label {label}")));
    let greeting = format!("waiting for jobs, {slots} at a time{listed}");
    terminal::report(json, &json!({"slots": slots, "labels": labels}), greeting)?;
    tokio::select! {
        done = worker.run(false) => Ok(done?),
        () = signals.pass_to(&worker) => Err(Failure::Canceled),
    }
}

/// The daemon keeps variables with a secret's name from commands. What a team's job prints is in the database, so it
/// also goes without those that have a URL's password. A provider may need a proxy's, and commands are given another proxy.
fn job_environment(team: Option<&TeamSettings>) -> Environment {
    let is_withheld = |name: &str, value: &str| {
        let has_password = Url::parse(value.trim())
            .is_ok_and(|url| url.password().is_some() || url.scheme().starts_with("postgres"));
        team.is_some_and(|team| {
            team.variables().any(|it| it == name)
                || has_password && !turnhouse_egress::is_proxy_variable(name)
        })
    };
    // No job is a part of the trace of whatever started the worker.
    Environment::current()
        .iter()
        .filter(|(name, value)| *name != "TRACEPARENT" && !is_withheld(name, value))
        .collect()
}

/// Reports now what would keep a worker that starts by itself from running anything.
pub(super) async fn check_one_can_start(home: &Home, queue: &Queue) -> Result<(), Failure> {
    if !queue.is_of_a_team() {
        home.job_folders()?;
        connect::client(home).await?;
    }
    Ok(())
}

/// A machine with no team runs its own jobs.
pub(super) async fn start_if_none_runs(home: &Home, queue: &Queue) -> Result<(), Failure> {
    if !queue.is_of_a_team() && lock(home)?.is_some() {
        connect::ensure(home, &connect::ON_DEMAND).await?;
        turnhouse_process::spawn_detached(&["worker", "--on-demand"], &Home::variables()?)?;
    }
    Ok(())
}

async fn run_on_demand(home: &Home, queue: &Queue, worker: &Arc<Worker>) -> Result<(), Failure> {
    let work = async {
        // A job may come after its last look, from a command that still found the lock taken. So it looks once more.
        while !worker.is_draining()
            && queue.has_work().await?
            && connect::running(home).await?.is_some()
        {
            let Some(_only_one) = lock_within(home, GLANCE).await? else { break };
            worker.run(true).await?;
        }
        Ok(())
    };
    tokio::select! {
        done = work => done,
        () = Signals::listen()?.pass_to(worker) => Err(Failure::Canceled),
    }
}

/// With no team, one worker runs at a time, so that its slots are the machine's limit.
fn lock(home: &Home) -> io::Result<Option<File>> {
    files::try_lock(&home.lock_file("worker"), Duration::ZERO)
}

async fn lock_within(home: &Home, patience: Duration) -> io::Result<Option<File>> {
    let deadline = Instant::now() + patience;
    loop {
        match lock(home)? {
            None if Instant::now() < deadline => sleep(LOCK_POLL).await,
            taken => return Ok(taken),
        }
    }
}

async fn wait_for_the_lock(home: &Home) -> io::Result<File> {
    let mut note = Some(
        "note: another worker is running this machine's jobs; this one begins when that stops",
    );
    loop {
        match lock_within(home, GLANCE).await? {
            Some(taken) => return Ok(taken),
            None => note.take().into_iter().for_each(terminal::note),
        }
    }
}

struct OwnDaemon {
    home: Home,
    /// A worker that nobody started must not undo `turnhouse stop`.
    may_start: bool,
}

impl Daemon for OwnDaemon {
    fn connect(&self) -> BoxFuture<'_, Result<Client, Box<dyn Error + Send + Sync>>> {
        Box::pin(async {
            if self.may_start {
                return Ok(connect::ensure(&self.home, &connect::ON_DEMAND).await?.client);
            }
            // A daemon that restarts lets go of the home for a moment.
            let mut gone_since = Instant::now();
            while gone_since.elapsed() < GLANCE * 5 {
                if let Some(daemon) = connect::running(&self.home).await? {
                    return Ok(daemon.client);
                }
                if Ownership::is_taken(&self.home) {
                    gone_since = Instant::now();
                }
                sleep(LOCK_POLL).await;
            }
            Err("the daemon has stopped".into())
        })
    }
}

struct Signals([Signal; 3]);

impl Signals {
    fn listen() -> io::Result<Self> {
        Ok(Self([
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
            signal(SignalKind::hangup())?,
        ]))
    }

    /// The first drains the worker, the second interrupts its jobs, and the third ends the wait for the queue to hear that.
    async fn pass_to(mut self, worker: &Worker) {
        self.next().await;
        match worker.drain() {
            0 => {}
            running => terminal::note(format!(
                "draining, with {running} still running; a second signal interrupts them"
            )),
        }
        self.next().await;
        worker.interrupt();
        self.next().await;
    }

    async fn next(&mut self) {
        futures_util::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv())))
            .await;
    }
}
