//! `extension.*`, and `tool.list`, which asks extensions for their tools.

use std::sync::Arc;

use turnhouse_protocol::api::{
    ExtensionDetails, ExtensionGet, ExtensionInvoke, ExtensionList, ExtensionReload, Extensions,
    Invoked, Reloaded, ToolList, Tools,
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
    table.method(list)?;
    table.method(get)?;
    table.method(reload)?;
    table.method(invoke)?;
    table.method(list_tools)
}

async fn list(
    daemon: Arc<Daemon>,
    _: ExtensionList,
    caller: Caller,
) -> Result<Extensions, ApiError> {
    let mut listing = Extensions::default();
    listing.extensions = caller.wait(daemon.host.extensions()).await?;
    Ok(listing)
}

async fn get(
    daemon: Arc<Daemon>,
    params: ExtensionGet,
    caller: Caller,
) -> Result<ExtensionDetails, ApiError> {
    Ok(caller.wait(daemon.host.details(&params.id, params.start)).await??)
}

async fn reload(
    daemon: Arc<Daemon>,
    params: ExtensionReload,
    caller: Caller,
) -> Result<Reloaded, ApiError> {
    let id = params.id.as_deref();
    daemon.engine.health().forget(id);
    Ok(caller.wait(daemon.host.reload(id, params.env.as_ref())).await??)
}

async fn invoke(
    daemon: Arc<Daemon>,
    mut params: ExtensionInvoke,
    caller: Caller,
) -> Result<Invoked, ApiError> {
    params.cwd = params.cwd.map(validate::folder).transpose()?;
    Ok(caller.wait(daemon.host.invoke(&params)).await??)
}

async fn list_tools(
    daemon: Arc<Daemon>,
    params: ToolList,
    caller: Caller,
) -> Result<Tools, ApiError> {
    caller.wait(daemon.turns.tools().describe(params.names, daemon.engine.health())).await
}
