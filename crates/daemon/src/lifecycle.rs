//! The daemon from start to stop.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    time::{sleep, timeout},
};
use turnhouse_gate::audit::Role;
use turnhouse_home::{Durability, Home, HomeError, Ownership};
use turnhouse_sessions::{Deletion, keep_pruning};
use turnhouse_store::StoreError;
use turnhouse_telemetry::Exporter;

use crate::{
    api::Server,
    config::{Config, ConfigError},
    daemon::{Daemon, Options},
    logging::Logging,
    records::{Records, RecordsError},
    socket::Socket,
};

/// How long clients have to read the endings of their turns.
const FAREWELL: Duration = Duration::from_secs(1);
const OPEN_FILES: u64 = 16_384;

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

/// Serves until a signal, `daemon.shutdown` or `daemon.restart`. Calls `ready` once clients can
/// connect.
pub async fn run(
    home: &Home,
    options: Options,
    ready: impl FnOnce(),
) -> Result<Stopped, DaemonError> {
    let mut signals = Signals::listen()?;
    let mut hangups = signal(SignalKind::hangup())?;
    let (config, config_fault) = load_config(home)?;
    home.create()?;
    allow_many_open_files();
    let ownership =
        Ownership::acquire(home)?.ok_or_else(|| DaemonError::AlreadyRunning(home.data().into()))?;
    // What a crash or a power cut left.
    let _ = turnhouse_process::remove_scratch(&home.scratch());
    let logging = Logging::start(home, &config.daemon);
    if let Some(error) = config_fault {
        tracing::warn!(%error, "the old config stays in force");
    }

    let role = Role::Daemon { rotate_bytes: config.daemon.audit_rotate_bytes.get() };
    let records = Records::open(home, options.bundled, role)?;
    let daemon = Arc::new(Daemon::new(home, options, config, &records, logging)?);
    daemon.team.ready().await;
    let unfinished_deletion = recover(&daemon).await;

    let exporter = daemon.config().telemetry.start(&daemon.gate).await;
    let exporter =
        exporter.inspect_err(|error| tracing::warn!(%error, "telemetry is off")).ok().flatten();

    let server = Server::new(daemon.clone())?;
    let socket = Socket::bind(home, &ownership).await;
    let socket =
        socket.map_err(|source| DaemonError::Listen { path: home.socket().into(), source })?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), pid = std::process::id(), "listening");
    ready();
    tell_systemd(NotifyState::Ready);

    let chores = async {
        let reloads = async {
            while hangups.recv().await.is_some() {
                reload(&daemon);
                daemon.gate.record_edits().await;
            }
        };
        tokio::join!(
            OptionFuture::from(unfinished_deletion.map(Deletion::complete)),
            daemon.host.warm_up(),
            keep_pruning(&daemon.sessions),
            reloads
        );
        std::future::pending().await
    };
    // The socket stays open to the end, so that a draining turn can still be watched or canceled.
    tokio::select! {
        () = stop_when_asked(&daemon, &mut signals) => {}
        () = server.serve(socket) => {}
        () = chores => {}
    }
    let _ = tokio::join!(
        daemon.host.stop(),
        timeout(FAREWELL, server.close()),
        OptionFuture::from(exporter.map(Exporter::stop))
    );
    let _ = daemon.gate.flush(Durability::Written).await;
    daemon.team.stop().await;
    drop(records);
    tracing::info!("stopped");
    let successor = daemon.stop.successor();
    if successor.is_some() {
        ownership.hand_over(home, daemon.config().source());
    }
    Ok(Stopped { ownership, successor })
}

/// A config that was broken while the last daemon drained for a restart must not leave the user with
/// no daemon. This one then has the last one's config, and also gives the fault.
fn load_config(home: &Home) -> Result<(Config, Option<ConfigError>), ConfigError> {
    let path = home.config_file();
    match (Config::load(&path), Ownership::handed_over(home)) {
        (Err(fault), Some(source)) => match Config::parse(&path, source) {
            Ok(config) => Ok((config, Some(fault))),
            Err(_) => Err(fault),
        },
        (loaded, _) => Ok((loaded?, None)),
    }
}

/// Closes what a crash left open. No failure here keeps the daemon from serving other sessions.
async fn recover(daemon: &Daemon) -> Option<Deletion> {
    // The first write restores the audit log's end, and closes its open intents.
    let _ = daemon.gate.flush(Durability::Written).await;
    daemon.gate.record_edits().await;
    if let Err(error) = daemon.turns.recover().await {
        tracing::error!(%error, "cannot end the turns that the last daemon left open");
    }
    daemon.sessions.unfinished_deletion().await.ok().flatten()
}

/// Connections, sidecars and open folders all take descriptors, and the usual soft limit is 1,024.
pub fn allow_many_open_files() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = Some(maximum.unwrap_or(u64::MAX).min(OPEN_FILES));
    if current.is_some() && current < wanted {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: wanted, maximum });
    }
}

fn reload(daemon: &Daemon) {
    match daemon.reload_config() {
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

/// Lets running turns end, until `drain_ms` after a signal or a shutdown, and then interrupts the rest.
/// A second signal does so at once.
async fn stop_when_asked(daemon: &Daemon, signals: &mut Signals) {
    let stop = &daemon.stop;
    let patience = async {
        tokio::select! {
            () = stop.hurried.cancelled() => {}
            () = signals.next() => stop.shut_down(),
        }
        tell_systemd(NotifyState::Stopping);
        tokio::select! {
            () = sleep(daemon.config().daemon.drain_ms.duration()) => {}
            () = signals.next() => {}
        }
    };
    let drained = async {
        stop.asked.cancelled().await;
        tracing::info!("draining");
        daemon.turns.drain().await;
    };
    tokio::select! {
        biased;
        () = patience => {}
        () = drained => {}
    }
    daemon.gate.begin_shutdown();
    daemon.engine.interrupt().cancel();
    daemon.turns.drain().await;
    daemon.sessions.end_all().await;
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
