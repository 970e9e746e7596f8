//! Noticing a daemon that an upgrade has left behind, and replacing it.

use std::io::{self, IsTerminal};

use turnhouse_client::Error as ClientError;
use turnhouse_home::Home;
use turnhouse_protocol::api::{DaemonInfo, DaemonRestart, DaemonShutdown};
use turnhouse_rpc::RemoteError;

use super::{Connection, ON_DEMAND, VERSION, ensure, wait_for_disconnect};
use crate::{failure::Failure, ui::terminal};

const ADVICE: &str = "`turnhouse restart` replaces it once its turns have ended";

/// How the daemon differs from this program, with the fix.
pub(crate) fn mismatch(info: &DaemonInfo) -> Option<String> {
    difference(info).map(|difference| format!("{difference}; {ADVICE}"))
}

fn difference(info: &DaemonInfo) -> Option<String> {
    if info.version != VERSION {
        return Some(format!("the daemon is version {} and this is {VERSION}", info.version));
    }
    turnhouse_process::is_program_replaced(info.pid)
        .then(|| "the daemon's program was replaced after it started".to_owned())
}

/// Asks on a terminal whether to restart an older daemon, and otherwise says how to.
pub(crate) async fn offer(home: &Home, daemon: Connection) -> Result<Connection, Failure> {
    let Some(difference) = difference(&daemon.info) else { return Ok(daemon) };
    let can_ask = io::stdin().is_terminal() && io::stderr().is_terminal();
    if !can_ask || numbers(&daemon.info.version) > numbers(VERSION) {
        terminal::note(format!("note: {difference}; {ADVICE}"));
        return Ok(daemon);
    }
    terminal::note(format!("note: {difference}"));
    match terminal::confirm("Restart it, once its turns have ended?")? {
        true => restart(home, daemon).await,
        false => Ok(daemon),
    }
}

/// Has the daemon restart as this program, and connects to the new one. A daemon that is too old to
/// restart itself is stopped instead.
pub(crate) async fn restart(home: &Home, old: Connection) -> Result<Connection, Failure> {
    let asked = match old.client.call(&DaemonRestart::new(std::env::current_exe()?)).await {
        Err(ClientError::Refused { code: RemoteError::METHOD_NOT_FOUND, .. }) => {
            old.client.call(&DaemonShutdown::default()).await
        }
        asked => asked,
    };
    if !matches!(asked, Err(ClientError::Disconnected)) {
        asked?;
    }
    terminal::note("the daemon takes no new turns, and restarts when those that it has are done");
    wait_for_disconnect(&old.client).await;
    ensure(home, &ON_DEMAND).await
}

/// A version's leading numbers, which compare as versions do.
fn numbers(version: &str) -> Vec<u64> {
    version.split(['.', '-', '+']).map_while(|part| part.parse().ok()).collect()
}
