//! `session.*`, apart from `session.subscribe`, and `session.compact`, which is a turn. Also `tool.result`.

use std::sync::Arc;

use turnhouse_protocol::api::{
    Processes, SessionCreate, SessionDelete, SessionFork, SessionGet, SessionInfo, SessionKill,
    SessionList, SessionPage, SessionProcesses, SessionRef, SessionUpdate, Sessions, ToolResult,
};
use turnhouse_protocol::{Block, extension::ToolOutput};
use turnhouse_sessions::NewSession;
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
    table.method(give_result)?;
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
        system: params.system.map(Into::into),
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
        metadata: params.metadata,
        client_tools: (!params.client_tools.is_empty()).then(|| params.client_tools.into()),
    };
    let mut messages = params.messages;
    // A PDF that cannot be read says so in its text.
    Box::pin(daemon.engine.read_documents(&mut messages, &config.turn_budget(&settings.limits())))
        .await;
    let new = NewSession { settings, env: params.env, messages, title: params.title };
    Ok(SessionRef::new(caller.overlap(daemon.sessions.create(new)).await?))
}

async fn give_result(
    daemon: Arc<Daemon>,
    params: ToolResult,
    _: Caller,
) -> Result<SessionRef, ApiError> {
    let ToolResult { session_id, call_id, content, is_error, .. } = params;
    if !content.blocks().iter().all(Block::is_plain) {
        return Err(ApiError::Params(
            "content may hold only text, and base64 images and PDFs".into(),
        ));
    }
    let mut output = ToolOutput::new(content);
    output.is_error = is_error;
    daemon.sessions.give_result(&session_id.as_str().into(), call_id, output).await?;
    Ok(SessionRef::new(session_id))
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
