//! Reaching the daemon, and starting it when it is not there.

use std::{
    fs,
    io::{self, Read},
    time::Duration,
};

use tokio::time::{sleep, timeout};
use turnhouse_client::{Client, Error as ClientError};
use turnhouse_home::{Home, Ownership, files};
use turnhouse_protocol::api::{self, DaemonInfo, DaemonStatus};

use crate::{failure::Failure, terminal};

pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");
pub(crate) const POLL: Duration = Duration::from_millis(3);
pub(crate) const ON_DEMAND: [&str; 2] = ["daemon", "--on-demand"];
/// Far beyond the default drain, which the config may lengthen.
const STOP_PATIENCE: Duration = Duration::from_secs(600);
const ANSWER_PATIENCE: Duration = Duration::from_secs(10);
const START_PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct Daemon {
    pub(crate) client: Client,
    pub(crate) info: DaemonInfo,
}

/// The daemon that a command works with, started if need be.
pub(crate) async fn client(home: &Home) -> Result<Client, Failure> {
    let Daemon { client, info } = ensure(home, &ON_DEMAND).await?;
    if info.api_version != api::VERSION {
        return Err(Failure::Incompatible { version: info.version, api_version: info.api_version });
    }
    warn_if_stale(home, &info);
    Ok(client)
}

pub(crate) fn warn_if_stale(home: &Home, info: &DaemonInfo) {
    staleness(home, info).iter().for_each(|staleness| terminal::note(format!("note: {staleness}")));
}

pub(crate) fn staleness(home: &Home, info: &DaemonInfo) -> Option<String> {
    const RESTART: &str = "run `turnhouse stop`, and the next command starts it anew";
    if info.version != VERSION {
        return Some(format!(
            "the daemon is version {} and this is {VERSION}; {RESTART}",
            info.version
        ));
    }
    let edited = fs::metadata(home.config_file()).and_then(|meta| meta.modified()).ok()?;
    (edited > Ownership::since(home)?)
        .then(|| format!("config.toml changed after the daemon read it; {RESTART}"))
}

/// Waits for the daemon with this pid to end. Another client may start the next one meanwhile.
pub(crate) async fn ended(home: &Home, pid: Option<u32>) -> Result<(), Failure> {
    let is_next = |daemon: Daemon| Some(daemon.info.pid) != pid;
    let ended = async {
        while Ownership::is_taken(home)
            && !running(home).await.is_ok_and(|daemon| daemon.is_some_and(is_next))
        {
            sleep(POLL * 3).await;
        }
    };
    timeout(STOP_PATIENCE, ended).await.map_err(|_| unresponsive(home))
}

/// None if nothing is listening.
pub(crate) async fn running(home: &Home) -> Result<Option<Daemon>, Failure> {
    let greet = async {
        let client = Client::connect_to(Ownership::socket(home)).await?;
        Ok(Daemon { info: client.call(&DaemonStatus::default()).await?, client })
    };
    match timeout(ANSWER_PATIENCE, greet).await.map_err(|_| unresponsive(home))? {
        Ok(daemon) => Ok(Some(daemon)),
        Err(ClientError::Connect { source, .. }) if nobody_listens(&source) => Ok(None),
        Err(ClientError::Disconnected) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

pub(crate) async fn ensure(home: &Home, daemon_args: &[&str]) -> Result<Daemon, Failure> {
    if let Some(daemon) = running(home).await? {
        return Ok(daemon);
    }
    home.create()?;
    // Clients that arrive together take turns, so only the first starts a daemon.
    let _starting = files::lock(&home.lock_file("start"), START_PATIENCE)?;
    timeout(START_PATIENCE, start(home, daemon_args)).await.map_err(|_| unresponsive(home))?
}

async fn start(home: &Home, daemon_args: &[&str]) -> Result<Daemon, Failure> {
    let mut ours = None;
    loop {
        if let Some(daemon) = running(home).await? {
            return Ok(daemon);
        }
        // An owner that does not answer is on its way up or down; either way, wait.
        if !Ownership::is_taken(home) {
            match &mut ours {
                None => {
                    ours =
                        Some(turnhouse_process::spawn_detached(daemon_args, &Home::variables()?)?)
                }
                Some(child) => fail_if_ended(child)?,
            }
        }
        sleep(POLL).await;
    }
}

fn fail_if_ended(child: &mut std::process::Child) -> Result<(), Failure> {
    let Some(status) = child.try_wait()? else { return Ok(()) };
    let mut said = String::new();
    if let Some(stderr) = &mut child.stderr {
        stderr.read_to_string(&mut said)?;
    }
    let said = said.trim().trim_start_matches("turnhouse: ");
    Err(Failure::NotStarted(if said.is_empty() { status.to_string() } else { said.to_owned() }))
}

fn nobody_listens(error: &io::Error) -> bool {
    use io::ErrorKind::{ConnectionRefused, ConnectionReset, NotADirectory, NotFound};
    matches!(error.kind(), NotFound | NotADirectory | ConnectionRefused | ConnectionReset)
}

pub(crate) fn unresponsive(home: &Home) -> Failure {
    Failure::Unresponsive(home.data().to_owned())
}
