//! The editor's own MCP servers. None starts before the user has agreed to it, in the editor.

use std::{collections::HashSet, path::Path};

use agent_client_protocol_schema::v1::{
    McpServer, PermissionOption, PermissionOptionKind, SessionUpdate, ToolCall, ToolCallStatus,
    ToolKind,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use turnhouse_protocol::api::TurnStart;

use crate::{BoxError, Consent, EditorServer, Launcher, calls, editor::Editor, updates::Updates};

const GRANT: &str = "grant";

/// Settles a session's servers before each of its turns. It remembers what the user has declined, for as long as
/// the editor runs.
#[derive(Default)]
pub(crate) struct Servers {
    declined: Mutex<HashSet<String>>,
}

/// A turn that is about to start.
pub(crate) struct PendingTurn<'a> {
    pub(crate) launcher: &'a dyn Launcher,
    pub(crate) editor: &'a Editor,
    pub(crate) cwd: &'a Path,
    pub(crate) cancel: &'a CancellationToken,
}

impl Servers {
    /// Gives the turn those of `servers` that are granted, or that the user grants now.
    pub(crate) async fn add(
        &self,
        servers: &[McpServer],
        pending: PendingTurn<'_>,
        start: &mut TurnStart,
    ) {
        for server in servers {
            let (name, entry) = entry(server);
            let identity = json!([name, entry]).to_string();
            if self.declined.lock().contains(&identity) || pending.cancel.is_cancelled() {
                continue;
            }
            match granted(&name, entry, &pending).await {
                Ok(Some(EditorServer { name, variables, .. })) => {
                    start.mcp_servers.push(name);
                    let env = start.env.take().unwrap_or_default();
                    start.env = Some(
                        env.iter()
                            .chain(variables.iter().map(|(name, value)| (&**name, &**value)))
                            .collect(),
                    );
                }
                Ok(None) if pending.cancel.is_cancelled() => {}
                Ok(None) => drop(self.declined.lock().insert(identity)),
                Err(error) => {
                    let note = format!("The editor's MCP server {name} is not used: {error}");
                    pending.editor.show([Updates::default().note(&note)]).await;
                }
            }
        }
    }
}

/// None if the user declines.
async fn granted(
    name: &str,
    entry: Value,
    pending: &PendingTurn<'_>,
) -> Result<Option<EditorServer>, BoxError> {
    let PendingTurn { launcher, editor, cwd, cancel } = pending;
    let mut server = launcher.review_server(name, entry, cwd).await?;
    let Some(Consent { terms, give }) = server.consent.take() else { return Ok(Some(server)) };
    let id = calls::own_id(&format!("server-{}", server.name));
    let call = ToolCall::new(id.clone(), format!("Use the editor's MCP server {}", server.name));
    let call = call.kind(ToolKind::Other).content(vec![calls::verbatim(&terms)]);
    editor.show([SessionUpdate::ToolCall(call.clone())]).await;
    let options = vec![
        PermissionOption::new(
            GRANT,
            "Grant it, until its entry changes",
            PermissionOptionKind::AllowAlways,
        ),
        PermissionOption::new("decline", "Go on without it", PermissionOptionKind::RejectOnce),
    ];
    let is_granted = editor.choose(call.into(), options, cancel).await.as_deref() == Some(GRANT);
    let given = if is_granted { cancel.run_until_cancelled(give).await } else { None };
    let status = if matches!(given, Some(Ok(()))) {
        ToolCallStatus::Completed
    } else {
        ToolCallStatus::Failed
    };
    editor.show([calls::status(&id, status)]).await;
    Ok(given.transpose()?.map(|()| server))
}

/// Its name, and the rest as a `.mcp.json` would have it.
fn entry(server: &McpServer) -> (String, Value) {
    let given = json!(server);
    let table = |key: &str| {
        let pairs = given[key].as_array().into_iter().flatten();
        Value::Object(
            pairs
                .filter_map(|it| Some((it["name"].as_str()?.to_owned(), it["value"].clone())))
                .collect(),
        )
    };
    // In a list, a command's spaces are its own.
    let command = given.get("command").map(|command| [command]);
    let entry = json!({"type": given["type"], "url": given["url"], "headers": table("headers"), "command": command, "args": given["args"], "env": table("env")});
    (given["name"].as_str().unwrap_or_default().to_owned(), entry)
}
