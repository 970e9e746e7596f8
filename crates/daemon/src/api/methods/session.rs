//! `session.*`, apart from `session.subscribe`, and `session.compact`, which is a turn.

use std::sync::Arc;

use turnhouse_protocol::api::{
    Processes, SessionCreate, SessionDelete, SessionFork, SessionGet, SessionInfo, SessionKill,
    SessionList, SessionPage, SessionProcesses, SessionRef, SessionUpdate, Sessions,
};
use turnhouse_settings::Settings;
use turnhouse_workspace::repository_top;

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
    table.method(create)?;
    table.method(get)?;
    table.method(list)?;
    table.method(update)?;
    table.method(fork)?;
    table.method(processes)?;
    table.method(kill)?;
    table.method(delete)
}

async fn create(
    daemon: Arc<Daemon>,
    params: SessionCreate,
    caller: Caller,
) -> Result<SessionRef, ApiError> {
    let config = daemon.config();
    let cwd = validate::session(&params, &config, caller.pid)?;
    let folder = params.workspace.is_none().then_some(&*cwd);
    let model = params.model.or_else(|| config.project_model(folder));
    let approval =
        params.approval.or_else(|| config.projects(folder).filter_map(|it| it.mode()).last());
    let _counted = daemon.turns.admit_work()?;
    let real = folder.and_then(|it| it.canonicalize().ok());
    let settings = Settings {
        repository: real.as_deref().and_then(repository_top).map(Into::into),
        cwd: Some(cwd),
        workspace: params.workspace,
        model,
        system: params.system,
        append_system: params.append_system,
        plan: false,
        sampling: params.sampling.unwrap_or_default(),
        effort: params.effort,
        fallback_models: params.fallback_models,
        tools: params.tools,
        approval: Some(approval.unwrap_or_default()),
        inspect_only: false,
        limits: Some(params.limits.unwrap_or_default()),
        allow_hosts: validate::hosts(&params.allow_hosts)?,
        add_dirs: validate::added_folders(&params.add_dirs, &daemon.home)?,
        mcp_servers: Default::default(),
        profile: None,
        approval_was_changed: false,
        metadata: None,
    };
    Ok(SessionRef::new(caller.overlap(daemon.sessions.create(settings, params.env)).await?))
}

async fn get(daemon: Arc<Daemon>, params: SessionGet, _: Caller) -> Result<SessionPage, ApiError> {
    Ok(daemon.sessions.get(&params.session_id.into(), params.after.unwrap_or(0)).await?)
}

async fn update(
    daemon: Arc<Daemon>,
    params: SessionUpdate,
    _: Caller,
) -> Result<SessionInfo, ApiError> {
    validate::update(&params)?;
    Ok(daemon.sessions.update(params).await?)
}

async fn list(daemon: Arc<Daemon>, params: SessionList, _: Caller) -> Result<Sessions, ApiError> {
    validate::listing(&params)?;
    Ok(daemon.sessions.list(params).await?)
}

async fn fork(daemon: Arc<Daemon>, params: SessionFork, _: Caller) -> Result<SessionRef, ApiError> {
    let at = params.turn_id.map(Into::into);
    Ok(SessionRef::new(daemon.sessions.fork(&params.session_id.into(), at).await?))
}

async fn processes(
    daemon: Arc<Daemon>,
    params: SessionProcesses,
    caller: Caller,
) -> Result<Processes, ApiError> {
    let shell = daemon.sessions.shell(&params.session_id.into()).await?;
    let mut listed = Processes::default();
    listed.processes = caller.wait(shell.processes()).await?;
    Ok(listed)
}

async fn kill(
    daemon: Arc<Daemon>,
    params: SessionKill,
    caller: Caller,
) -> Result<SessionKill, ApiError> {
    let shell = daemon.sessions.shell(&params.session_id.as_str().into()).await?;
    let was_there = caller.wait(shell.kill(&params.process_id)).await?;
    was_there.then_some(params).ok_or(ApiError::NoProcess)
}

async fn delete(
    daemon: Arc<Daemon>,
    params: SessionDelete,
    caller: Caller,
) -> Result<SessionRef, ApiError> {
    let deletion =
        daemon.sessions.delete(&params.session_id.as_str().into(), &caller.name()).await?;
    // In a task of its own, so that it goes on if the client leaves.
    caller.wait(tokio::spawn(deletion.complete())).await?.map_err(|_| ApiError::Panicked)?;
    Ok(SessionRef::new(params.session_id))
}
