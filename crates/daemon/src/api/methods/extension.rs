//! `extension.*`, and `tool.list` and `command.list`, which have what extensions offer.

use std::sync::Arc;

use turnhouse_protocol::api::{
    CommandInfo, CommandList, Commands, ExtensionDetails, ExtensionGet, ExtensionInvoke,
    ExtensionList, ExtensionReload, ExtensionState, Extensions, Invoked, Reloaded, ToolList, Tools,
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
    table.method(list_commands)?;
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

async fn list_commands(
    daemon: Arc<Daemon>,
    _: CommandList,
    caller: Caller,
) -> Result<Commands, ApiError> {
    let mut listed = Commands::default();
    let mut add = |name, extension, description| {
        let mut command = CommandInfo::default();
        command.name = name;
        command.extension = extension;
        command.description = description;
        listed.commands.push(command);
    };
    for workflow in daemon.turns.tools().services().library.index().workflows {
        add(workflow.name, None, workflow.description);
    }
    for extension in caller.wait(daemon.host.extensions()).await? {
        use ExtensionState::{Disabled, Invalid, Untrusted};
        if !extension.bundled
            && !matches!(extension.state, Untrusted | Disabled | Invalid)
            && let Ok(details) = daemon.host.details(&extension.id, false).await
        {
            for name in details.commands {
                add(name, Some(extension.id.clone()), format!("A command of {}", extension.id));
            }
        }
    }
    Ok(listed)
}

async fn list_tools(
    daemon: Arc<Daemon>,
    params: ToolList,
    caller: Caller,
) -> Result<Tools, ApiError> {
    caller.wait(daemon.turns.tools().describe(params.names, daemon.engine.health())).await
}
