//! `turnhouse daemon`, `start`, `stop`, `restart` and `status`: the daemon's life cycle.

use std::time::Duration;

use clap::Args;
use serde_json::json;
use tokio::time::{sleep, timeout};
use turnhouse_daemon::{Options, Stopped};
use turnhouse_home::{Home, Ownership};
use turnhouse_protocol::api::{DaemonInfo, DaemonShutdown, Environment};

use crate::{
    bundled,
    connect::{self, POLL_INTERVAL, VERSION, upgrade},
    failure::Failure,
    ui::terminal,
};

const REACH_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Args)]
pub(crate) struct DaemonArgs {
    /// The environment is that of whichever client came first, so take no keys from it
    #[arg(long, hide = true)]
    on_demand: bool,
}

/// Runs the daemon in this process until it stops. On a restart, the process becomes the new one.
pub(crate) async fn foreground(home: &Home, args: DaemonArgs) -> Result<(), Failure> {
    let environment = if args.on_demand { Environment::default() } else { Environment::current() };
    let ready = || {
        terminal::note(format!("turnhouse {VERSION} is listening on {}", home.socket().display()))
    };
    let Stopped { ownership, successor } =
        turnhouse_daemon::run(home, Options { bundled: bundled::NAMES, environment }, ready)
            .await?;
    if let Some(program) = successor {
        return Err(turnhouse_process::become_program(&program).into());
    }
    // The kernel releases the lock as the process ends, so `stop`, which waits for it, returns no
    // sooner.
    std::mem::forget(ownership);
    Ok(())
}

pub(crate) async fn start(home: &Home, json: bool) -> Result<(), Failure> {
    if !json && connect::running(home).await?.is_some() {
        terminal::note(
            "note: it was running already, and keeps the environment that it started with",
        );
    }
    report(home, Some(&connect::ensure(home, &["daemon"]).await?.info), json)
}

/// For a program that is about to connect. The daemon has config.toml as it is now.
pub(crate) async fn start_on_demand(home: &Home, json: bool) -> Result<(), Failure> {
    let info = connect::client(home)
        .await?
        .call(&turnhouse_protocol::api::DaemonStatus::default())
        .await?;
    report(home, Some(&info), json)
}

pub(crate) async fn restart(home: &Home, json: bool) -> Result<(), Failure> {
    match connect::running(home).await? {
        Some(old) => report(home, Some(&upgrade::restart(home, old).await?.info), json),
        None => start(home, json).await,
    }
}

pub(crate) async fn status(home: &Home, json: bool) -> Result<(), Failure> {
    report(home, connect::running(home).await?.map(|daemon| daemon.info).as_ref(), json)
}

pub(crate) async fn stop(home: &Home, json: bool) -> Result<(), Failure> {
    let asked = timeout(REACH_TIMEOUT, ask_to_stop(home)).await;
    let pid = asked.map_err(|_| connect::unresponsive(home))??;
    connect::wait_for_exit(home, pid).await?;
    if pid.is_some() && !json {
        return Ok(terminal::line("stopped")?);
    }
    report(home, None, json)
}

/// Gives the pid of the daemon that was asked, if there was one.
async fn ask_to_stop(home: &Home) -> Result<Option<u32>, Failure> {
    loop {
        // This is the first request, since a daemon that has no room for a client takes no other.
        if let Some(daemon) = connect::call_first(home, &DaemonShutdown::default()).await? {
            return Ok(Some(daemon.info.pid));
        }
        if !Ownership::is_taken(home) {
            return Ok(None);
        }
        sleep(POLL_INTERVAL).await;
    }
}

fn report(home: &Home, info: Option<&DaemonInfo>, json: bool) -> Result<(), Failure> {
    let socket = Ownership::socket(home).display().to_string();
    let mut status = json!({"running": false, "socket": socket, "version": VERSION});
    let mut text = "not running".to_owned();
    if let Some(info @ DaemonInfo { version, pid, .. }) = info {
        status = json!({"running": true, "pid": pid, "socket": socket, "version": version});
        text = format!("running: version {version}, pid {pid}, socket {socket}");
        if let Some(mismatch) = upgrade::mismatch(info) {
            terminal::note(format!("note: {mismatch}"));
        }
    }
    Ok(terminal::report(json, &status, text)?)
}
