//! The daemon from start to stop.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use turnhouse_engine::{Engine, Library};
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

/// Serves until a signal or `daemon.shutdown`. Calls `ready` once clients can connect.
///
/// Returns its ownership of the home, to be held until the process ends: `stop` waits on it.
pub async fn run(
    home: &Home,
    options: Options,
    ready: impl FnOnce(),
) -> Result<Ownership, DaemonError> {
    let mut signals = Signals::listen()?;
    let config = Config::load(&home.config_file())?;
    home.create()?;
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
    let host = Arc::new(Host::new(home.clone(), gate.clone(), config.for_host(options.bundled)));
    let engine = Engine {
        gate,
        host,
        policy: config.tool_policy(),
        health: config.tool_health(),
        library: Library::new(home),
        interrupt: CancellationToken::new(),
    };
    let sessions = Sessions::new(home.clone(), store, engine, config, options.environment);
    sessions.recover().await?;

    let server = Server::new(sessions.clone())?;
    let socket = Socket::bind(home, &ownership).await;
    let socket =
        socket.map_err(|source| DaemonError::Listen { path: home.socket().into(), source })?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), pid = std::process::id(), "listening");
    ready();

    let chores = async {
        tokio::join!(records.keep_checkpoints(), sessions.engine.host.warm_up());
        std::future::pending().await
    };
    // The socket stays open to the end, so that a draining turn can still be watched or canceled.
    tokio::select! {
        () = stop_when_asked(&sessions, &server, &mut signals) => {}
        () = server.serve(socket) => {}
        () = chores => {}
    }
    let _ = tokio::join!(sessions.engine.host.stop(), timeout(FAREWELL, server.close()));
    records.settle().await;
    tracing::info!("stopped");
    Ok(ownership)
}

async fn stop_when_asked(sessions: &Sessions, server: &Server, signals: &mut Signals) {
    tokio::select! {
        () = server.shutdown_requested.cancelled() => {}
        () = signals.next() => {}
    }
    tracing::info!("draining");
    tokio::select! {
        () = sessions.drain() => {}
        () = sleep(sessions.config.daemon.drain_ms.duration()) => {}
        () = signals.next() => {}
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
