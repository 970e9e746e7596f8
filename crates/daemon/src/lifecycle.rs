//! The daemon from start to stop.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use turnhouse_engine::{Engine, Health, Library, Offers, Rejections};
use turnhouse_gate::audit::Writer;
use turnhouse_home::{Home, HomeError, Ownership};
use turnhouse_host::Host;
use turnhouse_protocol::api::Environment;
use turnhouse_store::StoreError;

use crate::{
    ConfigError, Records, RecordsError, api::Server, config::Config, logging, sessions::Sessions,
    socket::Socket,
};

/// How long clients have to read the endings of their turns.
const FAREWELL: Duration = Duration::from_secs(1);
const OPEN_FILES: u64 = 16_384;

pub struct Options {
    /// The sidecars that run as `turnhouse sidecar NAME`.
    pub bundled: &'static [&'static str],
    /// Keys and proxies for clients that bring none.
    pub environment: Environment,
}

#[derive(Debug, thiserror::Error)]
pub enum DaemonError {
    #[error("a daemon is already running for {}; `turnhouse stop` ends it", .0.display())]
    AlreadyRunning(PathBuf),
    #[error(transparent)]
    Home(#[from] HomeError),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Records(#[from] RecordsError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot listen on {}: {source}", path.display())]
    Listen { path: PathBuf, source: io::Error },
    #[error("cannot start the daemon: {0}")]
    Io(#[from] io::Error),
    #[error("cannot start the daemon: {0}")]
    Methods(#[from] jsonrpsee::core::RegisterMethodError),
}

pub struct Stopped {
    /// To be held until the process ends: `stop` waits on it.
    pub ownership: Ownership,
    /// The program that the process is to become, after `daemon.restart`.
    pub successor: Option<PathBuf>,
}

/// How the daemon has been asked to end.
#[derive(Default)]
pub(crate) struct Stop {
    asked: CancellationToken,
    /// Turns have only `drain_ms` from here on, and nothing takes the daemon's place.
    hurried: CancellationToken,
    successor: Mutex<Option<PathBuf>>,
}

impl Stop {
    pub(crate) fn soon(&self) {
        self.hurried.cancel();
        self.asked.cancel();
    }

    pub(crate) fn as_program(&self, program: PathBuf) {
        *self.successor.lock() = Some(program);
        self.asked.cancel();
    }
}

/// Serves until a signal, `daemon.shutdown` or `daemon.restart`. Calls `ready` once clients can
/// connect.
pub async fn run(
    home: &Home,
    options: Options,
    ready: impl FnOnce(),
) -> Result<Stopped, DaemonError> {
    let mut signals = Signals::listen()?;
    let mut hangups = signal(SignalKind::hangup())?;
    let config = Config::load(&home.config_file())?;
    home.create()?;
    allow_many_open_files();
    let ownership =
        Ownership::acquire(home)?.ok_or_else(|| DaemonError::AlreadyRunning(home.data().into()))?;
    // What a power cut left; a warden removes its own folder otherwise.
    let _ = std::fs::remove_dir_all(home.scratch());
    logging::start(home, config.daemon.log_rotate_bytes.get());

    let writer = Writer::Daemon { rotate_bytes: config.daemon.audit_rotate_bytes.get() };
    let records = Records::open(home, options.bundled, writer).await?;
    let store = records.store.clone()?;
    // The first write closes the intents that a crash left open.
    records.settle().await;
    let gate = records.gate.clone();
    let host = Arc::new(Host::new(home.clone(), gate.clone(), options.bundled, config.for_host()));
    let engine = Engine {
        gate,
        host,
        policy: ArcSwap::from_pointee(config.tool_policy()),
        health: Health::default(),
        library: Library::new(home),
        offers: Offers::default(),
        rejections: Rejections::default(),
        scratch: home.scratch(),
        interrupt: CancellationToken::new(),
    };
    let sessions = Sessions::new(
        home.clone(),
        store,
        engine,
        config,
        options.environment,
        records.work.clone(),
    );
    sessions.recover().await?;

    let stop = Arc::<Stop>::default();
    let server = Server::new(sessions.clone(), stop.clone())?;
    let socket = Socket::bind(home, &ownership).await;
    let socket =
        socket.map_err(|source| DaemonError::Listen { path: home.socket().into(), source })?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), pid = std::process::id(), "listening");
    ready();
    tell_systemd(NotifyState::Ready);

    let chores = async {
        let reloads = async {
            while hangups.recv().await.is_some() {
                reload(&sessions);
            }
        };
        tokio::join!(
            records.keep_checkpoints(),
            sessions.engine.host.warm_up(),
            sessions.keep_pruning(),
            reloads
        );
        std::future::pending().await
    };
    // The socket stays open to the end, so that a draining turn can still be watched or canceled.
    tokio::select! {
        () = stop_when_asked(&sessions, &stop, &mut signals) => {}
        () = server.serve(socket) => {}
        () = chores => {}
    }
    let _ = tokio::join!(sessions.engine.host.stop(), timeout(FAREWELL, server.close()));
    records.settle().await;
    tracing::info!("stopped");
    let successor = stop.successor.lock().take().filter(|_| !stop.hurried.is_cancelled());
    Ok(Stopped { ownership, successor })
}

/// Each running turn holds its folder open, and the usual soft limit is 1,024.
fn allow_many_open_files() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = Some(maximum.unwrap_or(u64::MAX).min(OPEN_FILES));
    if current.is_some() && current < wanted {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: wanted, maximum });
    }
}

fn reload(sessions: &Sessions) {
    match sessions.reload_config() {
        Ok(reloaded) if reloaded.needs_restart.is_empty() => {}
        Ok(reloaded) => tracing::warn!(keys = ?reloaded.needs_restart, "these need a restart"),
        Err(error) => tracing::warn!(%error, "the old config stays in force"),
    }
}

/// Does nothing unless systemd started the daemon.
fn tell_systemd(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}

async fn stop_when_asked(sessions: &Sessions, stop: &Stop, signals: &mut Signals) {
    let patience = async {
        tokio::select! {
            () = stop.hurried.cancelled() => {}
            () = signals.next() => stop.soon(),
        }
        tell_systemd(NotifyState::Stopping);
        tokio::select! {
            () = sleep(sessions.config().daemon.drain_ms.duration()) => {}
            () = signals.next() => {}
        }
    };
    let drained = async {
        stop.asked.cancelled().await;
        tracing::info!("draining");
        sessions.drain().await;
    };
    tokio::select! {
        biased;
        () = patience => {}
        () = drained => {}
    }
    sessions.engine.gate.begin_shutdown();
    sessions.engine.interrupt.cancel();
    sessions.drain().await;
    sessions.end_all().await;
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    fn listen() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
