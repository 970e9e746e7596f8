//! `extension.*`, and `tool.list`, which has what extensions offer.

use std::sync::Arc;

use turnhouse_host::Scope;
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
    let env = caller.env.load_full();
    listing.extensions =
        caller.wait(daemon.host.extensions(Scope::of_client(env.as_deref(), None))).await?;
    Ok(listing)
}

async fn get(
    daemon: Arc<Daemon>,
    params: ExtensionGet,
    caller: Caller,
) -> Result<ExtensionDetails, ApiError> {
    let env = caller.env.load_full();
    let scope = Scope::of_client(env.as_deref(), None);
    Ok(caller.wait(daemon.host.details(&params.id, params.start, scope)).await??)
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
    let env = caller.env.load_full();
    let scope = Scope::of_client(env.as_deref(), params.cwd.as_deref());
    Ok(caller.wait(daemon.host.invoke(&params, scope)).await??)
}

async fn list_tools(
    daemon: Arc<Daemon>,
    params: ToolList,
    caller: Caller,
) -> Result<Tools, ApiError> {
    let env = caller.env.load_full();
    let scope = Scope::of_client(env.as_deref(), None);
    caller.wait(daemon.turns.tools().describe(params.names, daemon.engine.health(), scope)).await
}
