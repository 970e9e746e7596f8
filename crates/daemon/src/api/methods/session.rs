//! `session.*`, apart from `session.subscribe`, and `session.compact`, which is a turn.

use std::sync::Arc;

use turnhouse_protocol::api::{
    SessionCreate, SessionDelete, SessionFork, SessionGet, SessionList, SessionPage, SessionRef,
    Sessions,
};
use turnhouse_settings::Settings;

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
    table.method(fork)?;
    table.method(delete)
}

async fn create(
    daemon: Arc<Daemon>,
    params: SessionCreate,
    caller: Caller,
) -> Result<SessionRef, ApiError> {
    let cwd = validate::session(&params, &daemon.config(), caller.pid)?;
    let _counted = daemon.turns.admit_work()?;
    let settings = Settings {
        cwd: Some(cwd),
        workspace: params.workspace,
        model: params.model,
        system: params.system,
        sampling: params.sampling.unwrap_or_default(),
        effort: params.effort,
        fallback_models: params.fallback_models,
        tools: params.tools,
        approval: Some(params.approval.unwrap_or_default()),
        inspect_only: false,
        limits: Some(params.limits.unwrap_or_default()),
        profile: None,
    };
    Ok(SessionRef::new(caller.overlap(daemon.sessions.create(settings, params.env)).await?))
}

async fn get(daemon: Arc<Daemon>, params: SessionGet, _: Caller) -> Result<SessionPage, ApiError> {
    Ok(daemon.sessions.get(&params.session_id.into(), params.after.unwrap_or(0)).await?)
}

async fn list(daemon: Arc<Daemon>, params: SessionList, _: Caller) -> Result<Sessions, ApiError> {
    Ok(daemon.sessions.list(params).await?)
}

async fn fork(daemon: Arc<Daemon>, params: SessionFork, _: Caller) -> Result<SessionRef, ApiError> {
    let at = params.turn_id.map(Into::into);
    Ok(SessionRef::new(daemon.sessions.fork(&params.session_id.into(), at).await?))
}

async fn delete(
    daemon: Arc<Daemon>,
    params: SessionDelete,
    caller: Caller,
) -> Result<SessionRef, ApiError> {
    let deletion = daemon.sessions.delete(&params.session_id.as_str().into()).await?;
    // In a task of its own, so that it goes on if the client leaves.
    caller.wait(tokio::spawn(deletion.complete())).await?.map_err(|_| ApiError::Panicked)?;
    Ok(SessionRef::new(params.session_id))
}
