//! A server's resources, which a model reaches through two tools of the bridge's.

use rmcp::{
    Peer, RoleClient,
    model::{PaginatedRequestParams, ReadResourceRequestParams},
};
use serde_json::{Value, json};
use turnhouse_sdk::protocol::extension::{ToolCall, ToolOutput, ToolSpec};

use crate::{error::BridgeError, output::output};

const LIST: &str = "list_resources";
const READ: &str = "read_resource";

/// Many servers declare resources and have none, and two tools for nothing would only cost tokens.
pub(crate) async fn exist(server: &Peer<RoleClient>) -> bool {
    let is_declared = server.peer_info().is_some_and(|info| info.capabilities.resources.is_some());
    is_declared && list(server, None).await.is_ok_and(|lines| !lines.is_empty())
}

pub(crate) fn tools() -> [ToolSpec; 2] {
    let cursor = json!({"type": "object", "properties": {"cursor": {"type": "string"}}});
    let uri =
        json!({"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]});
    [
        (LIST, "List this server's resources, and its templates for the URIs of more", cursor),
        (READ, "Read one of this server's resources", uri),
    ]
    .map(|(name, description, schema)| {
        let mut spec = ToolSpec::new(name, description, schema);
        spec.read_only = true;
        spec.parallel = true;
        spec
    })
}

pub(crate) async fn call(
    server: &Peer<RoleClient>,
    call: &ToolCall,
) -> Result<ToolOutput, BridgeError> {
    let text = |key| call.input.get(key).and_then(Value::as_str).filter(|text| !text.is_empty());
    if call.name == LIST {
        return Ok(ToolOutput::new(list(server, text("cursor")).await?.join("\n")));
    }
    let read = json!(
        server
            .read_resource(ReadResourceRequestParams::new(text("uri").unwrap_or_default()))
            .await?
    );
    let items = read["contents"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|it| json!({"type": "resource", "resource": it}));
    Ok(output(json!({"content": Value::from_iter(items)})))
}

/// A line for each resource of one page. The first page has the templates too.
async fn list(server: &Peer<RoleClient>, cursor: Option<&str>) -> Result<Vec<String>, BridgeError> {
    let page = PaginatedRequestParams::default().with_cursor(cursor.map(Into::into));
    let page = json!(server.list_resources(Some(page)).await?);
    let templates = match cursor {
        None => json!(server.list_resource_templates(None).await.ok()),
        Some(_) => Value::Null,
    };
    let all = [&page["resources"], &templates["resourceTemplates"]]
        .into_iter()
        .filter_map(Value::as_array)
        .flatten();
    let line = |item: &Value| {
        let facts = ["uri", "uriTemplate", "name", "mimeType", "description"]
            .iter()
            .filter_map(|key| item[key].as_str());
        Vec::from_iter(facts.filter(|fact| !fact.is_empty())).join(" | ")
    };
    let more = page["nextCursor"]
        .as_str()
        .map(|next| format!("[There are more, with the cursor {next:?}.]"));
    Ok(all.map(line).chain(more).collect())
}
