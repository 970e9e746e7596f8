//! `extension.*`, and `tool.list`, which has what extensions offer.

use std::sync::Arc;

use tokio::runtime::Handle;
use turnhouse_gate::{ChangeError, Recorded};
use turnhouse_host::Scope;
use turnhouse_protocol::api::{
    ExtensionDetails, ExtensionDisable, ExtensionGet, ExtensionInvoke, ExtensionList,
    ExtensionReload, ExtensionRevoke, Extensions, Invoked, Reloaded, ToolList, Tools,
    TrustNarrowed,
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
    table.method(disable)?;
    table.method(revoke)?;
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

async fn disable(
    daemon: Arc<Daemon>,
    ExtensionDisable { id, reason, .. }: ExtensionDisable,
    caller: Caller,
) -> Result<TrustNarrowed, ApiError> {
    validate::disable_reason(reason.as_deref())?;
    // A misspelt name would disable nothing.
    daemon.host.details(&id, false, Scope::NONE).await?;
    let (reason, actor) = (reason.filter(|it| !it.trim().is_empty()), caller.name());
    narrow(async move { daemon.gate.disable(&id, reason, &actor).await }).await
}

async fn revoke(
    daemon: Arc<Daemon>,
    ExtensionRevoke { id, .. }: ExtensionRevoke,
    caller: Caller,
) -> Result<TrustNarrowed, ApiError> {
    let (gate, target, actor) = (daemon.gate.clone(), id.clone(), caller.name());
    let narrowed = narrow(async move { gate.revoke(&target, &actor).await }).await?;
    // With no grant this starts nothing, and waits for its processes to end. It fails if the folder has gone too.
    let _ = caller.wait(daemon.host.reload(Some(&id), None)).await?;
    Ok(narrowed)
}

/// The change has a thread of its own, since it blocks on trust.json's lock, and must not be dropped halfway.
async fn narrow(
    change: impl Future<Output = Result<Recorded, ChangeError>> + Send + 'static,
) -> Result<TrustNarrowed, ApiError> {
    let made = tokio::task::spawn_blocking(|| Handle::current().block_on(change));
    let recorded = made.await.map_err(|_| ApiError::Panicked)??;
    let mut narrowed = TrustNarrowed::default();
    narrowed.unrecorded = recorded.err().map(|refusal| refusal.to_string());
    Ok(narrowed)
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
