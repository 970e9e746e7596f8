//! One task that alone decides when an extension's process starts, stops and is replaced.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, sleep_until},
};
use turnhouse_gate::trust::Grant;
use turnhouse_home::files;

use crate::{
    Fault, Folder, HostError,
    backoff::Backoff,
    extension::{Catalogue, Extension},
    launch::Launch,
    logbook::NEW_GRANT,
    manifest::Manifest,
    mcp::McpServer,
    process::{Process, Retirement},
};

/// A caller waits for a restart that is this near, and fails at once if it is further off.
const WORTH_WAITING: Duration = Duration::from_secs(2);
/// A process that lived this long, or answered a request, had recovered before it failed.
const HEALTHY_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) struct Sidecar {
    pub(crate) process: Arc<Process>,
    pub(crate) catalogue: Arc<Catalogue>,
}

type Started = Result<Sidecar, HostError>;
type Reply = oneshot::Sender<Started>;

#[derive(Clone)]
pub(crate) enum State {
    Stopped,
    /// `after` is the failure that this start follows.
    Starting {
        since: Instant,
        after: Option<HostError>,
    },
    Running(Sidecar),
    Backoff {
        until: Instant,
        after: HostError,
    },
}

#[derive(Clone)]
pub(crate) struct Supervisor {
    needs: mpsc::Sender<Reply>,
    reloads: mpsc::Sender<Reply>,
    state: watch::Receiver<State>,
    attempted_grant: watch::Receiver<Option<Grant>>,
    catalogue: watch::Receiver<Option<Arc<Catalogue>>>,
}

enum Event {
    Needed(Reply),
    Reload(Reply),
    Lost(Arc<Process>, Retirement),
    Idle,
    RestartDue,
}

struct Task {
    extension: Arc<Extension>,
    folder: Option<Folder>,
    needs: mpsc::Receiver<Reply>,
    reloads: mpsc::Receiver<Reply>,
    state: watch::Sender<State>,
    waiting: Vec<Reply>,
    backoff: Backoff,
    last_needed: Instant,
    last_started: Instant,
    /// The grant of the latest start. A new one does not inherit its failures.
    attempted_grant: watch::Sender<Option<Grant>>,
    /// Lets its tools be offered while no process is running.
    catalogue: watch::Sender<Option<Arc<Catalogue>>>,
}

impl Supervisor {
    /// The task ends when the last clone of this is dropped, or the host stops.
    pub(crate) fn spawn(extension: &Arc<Extension>, folder: Option<Folder>) -> Self {
        let ((needs, needed), (reloads, reloading)) = (mpsc::channel(256), mpsc::channel(1));
        let (announce, state) = watch::channel(State::Stopped);
        let task = Task {
            extension: extension.clone(),
            folder,
            needs: needed,
            reloads: reloading,
            state: announce,
            waiting: Vec::new(),
            backoff: Backoff::default(),
            last_needed: Instant::now(),
            last_started: Instant::now(),
            attempted_grant: watch::Sender::default(),
            catalogue: watch::Sender::default(),
        };
        let (attempted_grant, catalogue) =
            (task.attempted_grant.subscribe(), task.catalogue.subscribe());
        let context = &extension.context;
        context.tasks.spawn(context.stopping.clone().run_until_cancelled_owned(task.run()));
        Self { needs, reloads, state, attempted_grant, catalogue }
    }

    pub(crate) fn state(&self) -> State {
        self.state.borrow().clone()
    }

    pub(crate) fn catalogue_under(&self, grant: Option<&Grant>) -> Option<Arc<Catalogue>> {
        self.catalogue.borrow().clone().filter(|catalogue| catalogue.grant.as_ref() == grant)
    }

    pub(crate) fn has_attempted(&self, grant: Option<&Grant>) -> bool {
        self.attempted_grant.borrow().as_ref() == grant
    }

    /// Whether it has no process, and nobody else has hold of it to ask for one.
    pub(crate) fn is_unused(&self) -> bool {
        self.needs.strong_count() == 1 && matches!(self.state(), State::Stopped)
    }

    /// The process that runs under `grant`, started if there is none.
    pub(crate) async fn sidecar(&self, grant: Option<&Grant>) -> Started {
        match self.state().serving(grant) {
            Some(sidecar) => Ok(sidecar),
            None => ask(&self.needs).await,
        }
    }

    /// Starts a new process. Only if that works is the old one retired.
    pub(crate) async fn reload(&self) -> Started {
        ask(&self.reloads).await
    }
}

async fn ask(queue: &mpsc::Sender<Reply>) -> Started {
    let (reply, started) = oneshot::channel();
    let _ = queue.send(reply).await;
    started.await.unwrap_or(Err(HostError::Stopping))
}

impl State {
    fn serving(self, grant: Option<&Grant>) -> Option<Sidecar> {
        let Self::Running(sidecar) = self else { return None };
        (sidecar.process.is_usable() && sidecar.process.grant.as_ref() == grant).then_some(sidecar)
    }
}

impl Task {
    async fn run(mut self) {
        while let Some(event) = self.next_event().await {
            match event {
                Event::Needed(reply) => self.needed(reply).await,
                Event::Reload(reply) => self.reload(reply).await,
                Event::Lost(process, why) => self.lost(&process, why).await,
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

    async fn next_event(&mut self) -> Option<Event> {
        let (state, idle_stop) = (self.state(), self.idle_stop());
        let from_state = async {
            match state {
                State::Running(Sidecar { process, .. }) => tokio::select! {
                    biased;
                    why = process.retired() => Event::Lost(process.clone(), why),
                    () = idle(&process, idle_stop) => Event::Idle,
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
            reply = self.reloads.recv() => reply.map(Event::Reload),
            reply = self.needs.recv() => reply.map(Event::Needed),
        }
    }

    async fn needed(&mut self, reply: Reply) {
        self.last_needed = Instant::now();
        if let State::Running(Sidecar { process, .. }) = self.state()
            && !process.is_usable()
        {
            self.lost(&process, process.retired().await).await;
        }
        self.waiting.retain(|reply| !reply.is_closed());
        self.waiting.push(reply);
        let grant = match self.extension.context.gate.check(&self.extension.id, None) {
            Ok(grant) => grant,
            Err(refusal) => return self.answer(&Err(refusal.into())),
        };
        if grant != *self.attempted_grant.borrow() {
            self.backoff = Backoff::default();
            self.enter(State::Stopped);
        }
        match self.state() {
            State::Running(sidecar) => self.answer(&Ok(sidecar)),
            State::Backoff { until, .. } if until <= Instant::now() + WORTH_WAITING => {}
            State::Backoff { after, .. } => self.answer(&Err(HostError::BackingOff(after.into()))),
            State::Stopped | State::Starting { .. } => self.start().await,
        }
    }

    async fn reload(&mut self, reply: Reply) {
        self.last_needed = Instant::now();
        self.backoff.recovered();
        if !matches!(self.state(), State::Running(_)) {
            self.waiting.push(reply);
            return self.start().await;
        }
        // The old process goes on taking calls meanwhile.
        let started = self.launch().await;
        if let Ok(sidecar) = &started {
            self.enter(State::Running(sidecar.clone()));
        }
        let _ = reply.send(started);
    }

    async fn lost(&mut self, process: &Process, why: Retirement) {
        let failure = match why {
            Retirement::Unneeded => return self.enter(State::Stopped),
            Retirement::Hung => self.extension.fault(Fault::Hung, None),
            Retirement::Died => process.death(Fault::Died, || Some(0)).await,
        };
        if process.activity.answered.load(Ordering::SeqCst) > 0
            || self.last_started.elapsed() > HEALTHY_AFTER
        {
            self.backoff.recovered();
        }
        self.last_needed = self.last_needed.max(*process.activity.latest.lock());
        *self.extension.last_failure.lock() = Some(failure.clone());
        // Every turn that is canceled on a version 1 sidecar may end this way, which is no crash loop.
        if why == Retirement::Hung { self.start().await } else { self.back_off(failure) }
    }

    async fn start(&mut self) {
        let after =
            self.extension.last_failure.lock().clone().filter(|_| self.backoff.is_failing());
        self.enter(State::Starting { since: Instant::now(), after });
        let started = self.launch().await;
        match &started {
            Ok(sidecar) => self.enter(State::Running(sidecar.clone())),
            Err(error) => {
                self.catalogue.send_replace(None);
                if error.may_pass() {
                    self.back_off(error.clone())
                } else {
                    self.enter(State::Stopped)
                }
            }
        }
        // Whoever asked in the meantime shares the result, or each would wait out a failure.
        self.waiting.extend(std::iter::from_fn(|| self.needs.try_recv().ok()));
        self.answer(&started);
    }

    async fn launch(&mut self) -> Started {
        let extension = self.extension.clone();
        let started = self.try_launch(&extension).await;
        match &started {
            Ok(sidecar) => drop(self.catalogue.send_replace(Some(sidecar.catalogue.clone()))),
            Err(error) => {
                tracing::warn!(sidecar = extension.id, %error, "not started");
                extension.logbook.note(error);
                *extension.last_failure.lock() = Some(error.clone());
            }
        }
        started
    }

    async fn try_launch(&mut self, extension: &Arc<Extension>) -> Started {
        let Extension { id, context, .. } = &**extension;
        let manifest = extension.manifest()?;
        let candidate = manifest.as_ref().map(Manifest::candidate).unwrap_or_default();
        let cleared = context.gate.clear_spawn(id, &candidate).await?;
        self.last_started = Instant::now();
        if self
            .attempted_grant
            .send_replace(cleared.grant().cloned())
            .is_some_and(|old| Some(&old) != cleared.grant())
        {
            extension.logbook.note(NEW_GRANT);
        }

        if let Some(Folder::Cache(path)) = &self.folder {
            // A sandbox can only be given what exists. The sidecar says so if it cannot write there.
            let _ = std::fs::create_dir_all(path);
        }
        let path = context.home.extension_data(id);
        let launch = files::create_folder(&path)
            .map_err(|source| Fault::DataFolder { path, source: source.into() })
            .and_then(|()| {
                Launch::prepare(
                    extension,
                    manifest.as_ref().zip(cleared.grant()),
                    self.folder.as_ref(),
                )
            })
            .map_err(|fault| extension.fault(fault, None))?;
        let permit = context.gate.admit_spawn(cleared, launch.sandbox.clone()).await?;
        let usual = self.backoff.handshake(context.settings.load().timing.handshake);
        let server = manifest.as_ref().and_then(|manifest| manifest.server.as_ref());
        let patience = server.map_or(usual, McpServer::start_timeout);
        let (process, catalogue) = Process::start(extension, permit, launch, patience).await?;
        Ok(Sidecar { process, catalogue })
    }

    fn back_off(&mut self, after: HostError) {
        let was_silent = matches!(after, HostError::Sidecar { fault: Fault::SilentStart(_), .. });
        let until = Instant::now() + self.backoff.pause(was_silent);
        self.enter(State::Backoff { until, after });
    }

    /// A process that this leaves behind finishes its calls and stops.
    fn enter(&self, state: State) {
        if let State::Running(old) = self.state.send_replace(state) {
            old.process.retire(Retirement::Unneeded);
        }
    }

    fn answer(&mut self, started: &Started) {
        for reply in self.waiting.drain(..) {
            let _ = reply.send(started.clone());
        }
    }

    fn state(&self) -> State {
        self.state.borrow().clone()
    }

    fn idle_stop(&self) -> Duration {
        self.extension.context.settings.load().timing.idle_stop
    }
}

async fn idle(process: &Process, after: Duration) {
    loop {
        let latest = if process.requests.is_empty() {
            *process.activity.latest.lock()
        } else {
            Instant::now()
        };
        if latest.elapsed() >= after {
            return;
        }
        sleep_until(latest + after).await;
    }
}
