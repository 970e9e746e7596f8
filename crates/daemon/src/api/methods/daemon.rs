//! `daemon.*`.

use std::sync::Arc;

use turnhouse_protocol::api::{
    ConfigReloaded, DaemonInfo, DaemonReload, DaemonRestart, DaemonShutdown, DaemonStatus,
};

use crate::{
    api::{
        caller::Caller,
        error::ApiError,
        table::{RegisterResult, Table},
        validate,
    },
    daemon::Daemon,
};

pub(super) fn register(table: &mut Table) -> RegisterResult {
    table.method(status)?;
    table.method(shut_down)?;
    table.method(restart)?;
    table.method(reload)
}

async fn status(daemon: Arc<Daemon>, _: DaemonStatus, _: Caller) -> Result<DaemonInfo, ApiError> {
    Ok(info(&daemon))
}

async fn shut_down(
    daemon: Arc<Daemon>,
    _: DaemonShutdown,
    _: Caller,
) -> Result<DaemonInfo, ApiError> {
    daemon.stop.shut_down();
    Ok(info(&daemon))
}

async fn restart(
    daemon: Arc<Daemon>,
    params: DaemonRestart,
    _: Caller,
) -> Result<DaemonInfo, ApiError> {
    let program = validate::program(params.program)?;
    // The next daemon could not start with a bad config.
    daemon.reload_config()?;
    daemon.stop.restart_as(program);
    Ok(info(&daemon))
}

async fn reload(
    daemon: Arc<Daemon>,
    params: DaemonReload,
    caller: Caller,
) -> Result<ConfigReloaded, ApiError> {
    if let Some(env) = params.own_env {
        caller.env.store(Some(env.into()));
    }
    let reloaded = daemon.reload_config();
    if let Some(env) = &params.env {
        daemon.host.fill_in_variables(env);
    }
    daemon.gate.record_edits().await;
    daemon.team.ready().await;
    Ok(reloaded?)
}

fn info(daemon: &Daemon) -> DaemonInfo {
    let mut info = DaemonInfo::new(env!("CARGO_PKG_VERSION"), std::process::id());
    info.policy = daemon.home.named_policy().map(Into::into);
    info
}
