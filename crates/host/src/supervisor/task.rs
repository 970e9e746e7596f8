//! One task that alone decides when an extension's process starts, stops and is replaced.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, sleep_until},
};
use tracing::{Instrument, debug_span};
use turnhouse_gate::trust::Grant;
use turnhouse_home::files;

use super::{
    backoff::Backoff,
    process::{Process, Retirement, Sidecar},
    spawn::spawn,
};
use crate::{
    discovery::manifest::Manifest,
    error::{Fault, HostError},
    extension::{Extension, log::NEW_GRANT, registration::Registration},
    launch::{
        Launch,
        instance::{Folder, Instance},
    },
    mcp::McpServer,
};

/// A caller waits for a restart that is due within this time, and otherwise fails at once.
const MAX_WAIT_FOR_RESTART: Duration = Duration::from_secs(2);
/// The failure of a process that lived this long, or answered a request, starts the backoff afresh.
const HEALTHY_AFTER: Duration = Duration::from_secs(30);

type StartResult = Result<Sidecar, HostError>;
/// A caller that is waiting for a process.
type Waiter = oneshot::Sender<StartResult>;

/// Where a supervisor is in its process's life.
#[derive(Clone)]
pub(crate) enum State {
    Stopped,
    /// `after` is the failure that this start follows.
    Starting {
        since: Instant,
        after: Option<HostError>,
    },
    Running(Sidecar),
    /// The last start or process failed with `after`, and the next start is due at `until`.
    Backoff {
        until: Instant,
        after: HostError,
    },
}

/// A handle to the task that supervises one instance of an extension. The task handles one event at
/// a time, so no two starts ever race. It retires a process and never waits for it to stop.
#[derive(Clone)]
pub(crate) struct Supervisor {
    needs: mpsc::Sender<Waiter>,
    reloads: mpsc::Sender<Waiter>,
    state: watch::Receiver<State>,
    attempted_grant: watch::Receiver<Option<Grant>>,
    registration: watch::Receiver<Option<Arc<Registration>>>,
}

/// Everything that a supervisor reacts to.
enum Event {
    /// A caller wants a running process.
    Needed(Waiter),
    /// The user wants a new process.
    Reload(Waiter),
    /// The running process has been retired by something other than this task.
    Lost(Arc<Process>, Retirement),
    /// The running process has had no request for `idle_stop`.
    Idle,
    /// The pause after a failure is over.
    RestartDue,
}

/// The state behind a [`Supervisor`]. Its handles only read what it publishes.
struct Task {
    extension: Arc<Extension>,
    instance: Instance,
    needs: mpsc::Receiver<Waiter>,
    reloads: mpsc::Receiver<Waiter>,
    state: watch::Sender<State>,
    /// The callers that the next start will answer.
    waiting: Vec<Waiter>,
    backoff: Backoff,
    last_needed: Instant,
    last_started: Instant,
    /// The grant of the latest start. A new grant does not inherit its failures.
    attempted_grant: watch::Sender<Option<Grant>>,
    /// Kept after the process stops, so that its tools can be offered without starting it.
    registration: watch::Sender<Option<Arc<Registration>>>,
}

impl Supervisor {
    /// The task ends when the last clone of this is dropped, or the host stops.
    pub(crate) fn spawn(extension: &Arc<Extension>, instance: Instance) -> Self {
        let (needs, needs_receiver) = mpsc::channel(256);
        let (reloads, reloads_receiver) = mpsc::channel(1);
        let task = Task {
            extension: extension.clone(),
            instance,
            needs: needs_receiver,
            reloads: reloads_receiver,
            state: watch::Sender::new(State::Stopped),
            waiting: Vec::new(),
            backoff: Backoff::default(),
            last_needed: Instant::now(),
            last_started: Instant::now(),
            attempted_grant: watch::Sender::default(),
            registration: watch::Sender::default(),
        };
        let supervisor = Self {
            needs,
            reloads,
            state: task.state.subscribe(),
            attempted_grant: task.attempted_grant.subscribe(),
            registration: task.registration.subscribe(),
        };
        let context = &extension.context;
        context.tasks.spawn(context.stopping.clone().run_until_cancelled_owned(task.run()));
        supervisor
    }

    pub(crate) fn state(&self) -> State {
        self.state.borrow().clone()
    }

    /// What the extension last registered, if that was under `grant`.
    pub(crate) fn registration_under(&self, grant: Option<&Grant>) -> Option<Arc<Registration>> {
        self.registration
            .borrow()
            .clone()
            .filter(|registration| registration.grant.as_ref() == grant)
    }

    /// Whether the latest start was under `grant`.
    pub(crate) fn has_attempted(&self, grant: Option<&Grant>) -> bool {
        self.attempted_grant.borrow().as_ref() == grant
    }

    /// Whether it has no process, and no other handle exists that could ask for one.
    pub(crate) fn is_unused(&self) -> bool {
        self.needs.strong_count() == 1 && matches!(self.state(), State::Stopped)
    }

    /// The process that runs under `grant`, started if there is none.
    pub(crate) async fn sidecar(&self, grant: Option<&Grant>) -> StartResult {
        match self.state().serving(grant) {
            Some(sidecar) => Ok(sidecar),
            None => ask(&self.needs).await,
        }
    }

    /// Starts a new process. Only if that works is the old one retired.
    pub(crate) async fn reload(&self) -> StartResult {
        ask(&self.reloads).await
    }
}

async fn ask(queue: &mpsc::Sender<Waiter>) -> StartResult {
    let (waiter, started) = oneshot::channel();
    let _ = queue.send(waiter).await;
    started.await.unwrap_or(Err(HostError::Stopping))
}

impl State {
    /// The running process, if it is usable and was started under `grant`.
    fn serving(self, grant: Option<&Grant>) -> Option<Sidecar> {
        let Self::Running(sidecar) = self else { return None };
        (sidecar.process.is_usable() && sidecar.process.grant.as_ref() == grant).then_some(sidecar)
    }
}

impl Task {
    async fn run(mut self) {
        while let Some(event) = self.next_event().await {
            match event {
                Event::Needed(waiter) => self.on_needed(waiter).await,
                Event::Reload(waiter) => self.on_reload(waiter).await,
                Event::Lost(process, why) => self.on_lost(&process, why).await,
                Event::Idle => self.enter(State::Stopped),
                // A sidecar that nobody asks for is not restarted for ever.
                Event::RestartDue
                    if self.last_needed.elapsed() > self.idle_stop() && self.waiting.is_empty() =>
                {
                    self.enter(State::Stopped);
                }
                Event::RestartDue => self.start().await,
            }
        }
        self.enter(State::Stopped);
    }

    /// Returns `None` once every handle has been dropped.
    async fn next_event(&mut self) -> Option<Event> {
        let state = self.state();
        let idle_stop = self.idle_stop();
        let from_state = async {
            match state {
                State::Running(Sidecar { process, .. }) => tokio::select! {
                    biased;
                    why = process.retired() => Event::Lost(process.clone(), why),
                    () = until_idle(&process, idle_stop) => Event::Idle,
                },
                State::Backoff { until, .. } => {
                    sleep_until(until).await;
                    Event::RestartDue
                }
                State::Stopped | State::Starting { .. } => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            event = from_state => Some(event),
            waiter = self.reloads.recv() => waiter.map(Event::Reload),
            waiter = self.needs.recv() => waiter.map(Event::Needed),
        }
    }

    async fn on_needed(&mut self, waiter: Waiter) {
        self.last_needed = Instant::now();
        if let State::Running(Sidecar { process, .. }) = self.state()
            && !process.is_usable()
        {
            self.on_lost(&process, process.retired().await).await;
        }
        self.waiting.retain(|waiter| !waiter.is_closed());
        self.waiting.push(waiter);
        let grant = match self.extension.context.gate.check(&self.extension.id, None) {
            Ok(grant) => grant,
            Err(refusal) => return self.answer_waiters(&Err(refusal.into())),
        };
        if grant != *self.attempted_grant.borrow() {
            self.backoff = Backoff::default();
            self.enter(State::Stopped);
        }
        match self.state() {
            State::Running(sidecar) => self.answer_waiters(&Ok(sidecar)),
            // The restart will answer the waiter.
            State::Backoff { until, .. } if until <= Instant::now() + MAX_WAIT_FOR_RESTART => {}
            State::Backoff { after, .. } => {
                self.answer_waiters(&Err(HostError::BackingOff(after.into())))
            }
            State::Stopped | State::Starting { .. } => self.start().await,
        }
    }

    async fn on_reload(&mut self, waiter: Waiter) {
        self.last_needed = Instant::now();
        self.backoff.recovered();
        if !matches!(self.state(), State::Running(_)) {
            self.waiting.push(waiter);
            return self.start().await;
        }
        // The old process goes on taking calls meanwhile.
        let started = self.launch().await;
        if let Ok(sidecar) = &started {
            self.enter(State::Running(sidecar.clone()));
        }
        let _ = waiter.send(started);
    }

    async fn on_lost(&mut self, process: &Process, why: Retirement) {
        let failure = match why {
            Retirement::Unneeded => return self.enter(State::Stopped),
            Retirement::Hung => self.extension.fault(Fault::Hung, None),
            Retirement::Died => process.exit_error(Fault::Died, || Some(0)).await,
        };
        if process.activity.has_answered() || self.last_started.elapsed() > HEALTHY_AFTER {
            self.backoff.recovered();
        }
        self.last_needed = self.last_needed.max(process.activity.last_used());
        *self.extension.last_failure.lock() = Some(failure.clone());
        if why == Retirement::Hung {
            // Each canceled turn may end this way on a version 1 sidecar. That is no crash loop.
            self.start().await;
        } else {
            self.back_off(failure);
        }
    }

    /// Starts a process, enters the state that results, and answers everyone who is waiting.
    async fn start(&mut self) {
        let after =
            self.extension.last_failure.lock().clone().filter(|_| self.backoff.is_failing());
        self.enter(State::Starting { since: Instant::now(), after });
        let started = self.launch().await;
        match &started {
            Ok(sidecar) => self.enter(State::Running(sidecar.clone())),
            Err(error) => {
                self.registration.send_replace(None);
                if error.is_transient() {
                    self.back_off(error.clone())
                } else {
                    self.enter(State::Stopped)
                }
            }
        }
        // Callers who came during the start share its result. If it failed, each of them would
        // otherwise wait for a start of its own.
        self.waiting.extend(std::iter::from_fn(|| self.needs.try_recv().ok()));
        self.answer_waiters(&started);
    }

    /// Starts a process, and keeps what it registered or why it failed. The state is not changed.
    async fn launch(&mut self) -> StartResult {
        let span = debug_span!("spawn", sidecar = self.extension.id);
        let started = self.try_launch().instrument(span).await;
        match &started {
            Ok(sidecar) => {
                self.registration.send_replace(Some(sidecar.registration.clone()));
            }
            Err(error) => {
                tracing::warn!(sidecar = self.extension.id, %error, "not started");
                self.extension.log.note(error);
                *self.extension.last_failure.lock() = Some(error.clone());
            }
        }
        started
    }

    async fn try_launch(&mut self) -> StartResult {
        let extension = &self.extension;
        let gate = &extension.context.gate;
        let manifest = extension.manifest(extension.origin())?;
        let candidate = manifest.as_ref().map(Manifest::candidate).unwrap_or_default();
        let cleared = gate.clear_spawn(&extension.id, &candidate).await?;

        self.last_started = Instant::now();
        let previous_grant = self.attempted_grant.send_replace(cleared.grant().cloned());
        if previous_grant.is_some() && previous_grant.as_ref() != cleared.grant() {
            extension.log.note(NEW_GRANT);
        }

        let granted = manifest.as_ref().zip(cleared.grant());
        let launch = self
            .create_folders()
            .and_then(|()| Launch::prepare(extension, granted, &self.instance))
            .map_err(|fault| extension.fault(fault, None))?;
        let permit = gate.admit_spawn(cleared, launch.sandbox.clone()).await?;

        let usual = extension.context.settings.load().timing.handshake;
        let servers = manifest.as_ref().map(Manifest::servers).unwrap_or_default();
        let slowest = servers.values().map(McpServer::start_timeout).max();
        let time_limit = slowest.unwrap_or_else(|| self.backoff.handshake_limit(usual));
        spawn(extension, permit, launch, time_limit).await
    }

    /// A sandbox can only be given folders that exist.
    fn create_folders(&self) -> Result<(), Fault> {
        if let Some(Folder::Cache(path)) = &self.instance.folder {
            // If this fails, the sidecar reports it when it tries to write there.
            let _ = std::fs::create_dir_all(path);
        }
        let path = self.extension.context.home.extension_data(&self.extension.id);
        files::create_folder(&path)
            .map_err(|source| Fault::DataFolder { path, source: source.into() })
    }

    fn back_off(&mut self, after: HostError) {
        let was_silent = matches!(after, HostError::Sidecar { fault: Fault::SilentStart(_), .. });
        let until = Instant::now() + self.backoff.pause(was_silent);
        self.enter(State::Backoff { until, after });
    }

    /// Changes state. If a process was running, it finishes its calls and stops.
    fn enter(&self, state: State) {
        if let State::Running(old) = self.state.send_replace(state) {
            old.process.retire(Retirement::Unneeded);
        }
    }

    fn answer_waiters(&mut self, started: &StartResult) {
        for waiter in self.waiting.drain(..) {
            let _ = waiter.send(started.clone());
        }
    }

    fn state(&self) -> State {
        self.state.borrow().clone()
    }

    fn idle_stop(&self) -> Duration {
        self.extension.context.settings.load().timing.idle_stop
    }
}

/// Resolves when the process has had no request for `after`.
async fn until_idle(process: &Process, after: Duration) {
    loop {
        let latest =
            if process.capacity.is_idle() { process.activity.last_used() } else { Instant::now() };
        if latest.elapsed() >= after {
            return;
        }
        sleep_until(latest + after).await;
    }
}
