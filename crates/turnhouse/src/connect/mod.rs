//! Reaching the daemon, and starting it when it is not there.

mod retry;
pub(crate) mod upgrade;

use std::{
    io::{self, Read},
    path::Path,
    time::Duration,
};

use tokio::{
    task::spawn_blocking,
    time::{sleep, timeout},
};
use turnhouse_client::{Client, Error as ClientError};
use turnhouse_home::{Home, Ownership, files};
use turnhouse_protocol::Method;
use turnhouse_protocol::api::{
    self, DaemonInfo, DaemonReload, DaemonStatus, Environment, error_code::BAD_CONFIG,
};

pub(crate) use self::retry::across_restarts;
use crate::{failure::Failure, ui::terminal};

pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(3);
/// The arguments of a daemon that a client starts because it needs one.
pub(crate) const ON_DEMAND: [&str; 2] = ["daemon", "--on-demand"];
/// Far beyond the default drain, which the config may lengthen.
const STOP_TIMEOUT: Duration = Duration::from_secs(600);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const START_TIMEOUT: Duration = Duration::from_secs(30);

/// A connection to a daemon, and what the daemon says of itself.
pub(crate) struct Connection {
    pub(crate) client: Client,
    pub(crate) info: DaemonInfo,
}

/// The daemon that a command works with, started if need be, and with config.toml as it is now.
pub(crate) async fn client(home: &Home) -> Result<Client, Failure> {
    let daemon = ensure(home, &ON_DEMAND).await?;
    let Connection { client, info } = upgrade::offer(home, daemon).await?;
    if info.api_version != api::VERSION {
        return Err(Failure::Incompatible { version: info.version, api_version: info.api_version });
    }
    if let Some(named) = home.named_policy()
        && !info.policy.is_some_and(|its| its == named || same_file(&its, named))
    {
        return Err(Failure::PolicyNotInForce(named.to_owned()));
    }
    reload_config_or_warn(&client, Environment::current()).await;
    Ok(client)
}

/// Has the daemon read config.toml again, with these variables as the connection's own.
pub(crate) async fn reload_config_or_warn(client: &Client, env: Environment) {
    if let Some(why) = reload_config_with(client, env).await {
        terminal::note(format!("warning: {why}"));
    }
}

/// Has the daemon read config.toml again. If it cannot follow all of it, this gives the reason.
pub(crate) async fn reload_config(client: &Client) -> Option<String> {
    reload_config_with(client, Environment::current()).await
}

async fn reload_config_with(client: &Client, env: Environment) -> Option<String> {
    let mut reload = DaemonReload::default();
    reload.own_env = Some(env);
    match client.call(&reload).await {
        Ok(reloaded) if reloaded.needs_restart.is_empty() => None,
        Ok(reloaded) => {
            let keys = reloaded.needs_restart.join(", ");
            Some(format!("the change to {keys} holds only after `turnhouse restart`"))
        }
        Err(ClientError::Refused { code, message, .. }) if code == i64::from(BAD_CONFIG) => {
            Some(format!("the daemon keeps its old config: {message}"))
        }
        Err(_) => None,
    }
}

/// Waits for the daemon to end this connection, as it does when it stops or restarts.
pub(crate) async fn wait_for_disconnect(client: &Client) {
    while client.call(&DaemonStatus::default()).await.is_ok() {
        sleep(POLL_INTERVAL * 5).await;
    }
}

/// Waits for the daemon with this pid to end. Another client may start the next one meanwhile.
pub(crate) async fn wait_for_exit(home: &Home, pid: Option<u32>) -> Result<(), Failure> {
    let is_next = |daemon: Connection| Some(daemon.info.pid) != pid;
    let ended = async {
        while Ownership::is_taken(home)
            && !running(home).await.is_ok_and(|daemon| daemon.is_some_and(is_next))
        {
            sleep(POLL_INTERVAL * 3).await;
        }
    };
    timeout(STOP_TIMEOUT, ended).await.map_err(|_| unresponsive(home))
}

/// Connects to the daemon, and starts none. `None` if nothing is listening.
pub(crate) async fn running(home: &Home) -> Result<Option<Connection>, Failure> {
    call_first(home, &DaemonStatus::default()).await
}

/// As [`running`], with this as the connection's first request.
pub(crate) async fn call_first(
    home: &Home,
    request: &impl Method<Output = DaemonInfo>,
) -> Result<Option<Connection>, Failure> {
    let greet = async {
        let client = Client::connect_to(Ownership::socket(home)).await?;
        Ok(Connection { info: client.call(request).await?, client })
    };
    match timeout(ANSWER_TIMEOUT, greet).await.map_err(|_| unresponsive(home))? {
        Ok(daemon) => Ok(Some(daemon)),
        Err(ClientError::Connect { source, .. }) if nobody_listens(&source) => Ok(None),
        Err(ClientError::Disconnected) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Connects to the daemon, starting one with `daemon_args` if none is running.
pub(crate) async fn ensure(home: &Home, daemon_args: &[&str]) -> Result<Connection, Failure> {
    if let Some(daemon) = running(home).await? {
        return Ok(daemon);
    }
    home.create()?;
    // Clients that arrive together take turns, so only the first starts a daemon.
    let lock = home.lock_file("start");
    let locked = spawn_blocking(move || files::lock(&lock, START_TIMEOUT)).await;
    let _starting = locked.map_err(io::Error::from)??;
    timeout(START_TIMEOUT, start(home, daemon_args)).await.map_err(|_| unresponsive(home))?
}

async fn start(home: &Home, daemon_args: &[&str]) -> Result<Connection, Failure> {
    let mut ours = None;
    loop {
        if let Some(daemon) = running(home).await? {
            return Ok(daemon);
        }
        // An owner that does not answer is on its way up or down; either way, wait.
        if !Ownership::is_taken(home) {
            match &mut ours {
                None => {
                    let variables = Home::variables()?;
                    ours = Some(turnhouse_process::spawn_detached(daemon_args, &variables)?);
                }
                Some(child) => fail_if_ended(child)?,
            }
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// Fails, with what the daemon wrote to stderr, if it has exited.
fn fail_if_ended(child: &mut std::process::Child) -> Result<(), Failure> {
    let Some(status) = child.try_wait()? else { return Ok(()) };
    let mut said = String::new();
    if let Some(stderr) = &mut child.stderr {
        stderr.read_to_string(&mut said)?;
    }
    let said = said.trim().trim_start_matches("turnhouse: ");
    Err(Failure::NotStarted(if said.is_empty() { status.to_string() } else { said.to_owned() }))
}

fn same_file(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

fn nobody_listens(error: &io::Error) -> bool {
    use io::ErrorKind::{ConnectionRefused, ConnectionReset, NotADirectory, NotFound};
    matches!(error.kind(), NotFound | NotADirectory | ConnectionRefused | ConnectionReset)
}

pub(crate) fn unresponsive(home: &Home) -> Failure {
    Failure::Unresponsive(home.data().to_owned())
}
