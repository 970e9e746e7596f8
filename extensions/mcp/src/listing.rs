//! `tools/list`, read page by page and tool by tool, so that one bad tool costs no other.

use std::collections::HashSet;

use rmcp::{
    Peer, RoleClient,
    model::{ClientRequest, ListToolsRequest, PaginatedRequestParams},
};
use serde_json::{Value, json};
use turnhouse_sdk::protocol::extension::ToolSpec;

use crate::error::BridgeError;

const MAX_PAGES: usize = 100;
const MAX_NAME_BYTES: usize = 128;
/// Well inside the host's limit, past which it would refuse all of the tools.
const MAX_SCHEMA_DEPTH: usize = 64;

/// All of the server's usable tools. Of two with one name, the first is kept.
pub(crate) async fn tools(server: &Peer<RoleClient>) -> Result<Vec<ToolSpec>, BridgeError> {
    let mut tools = Vec::new();
    let mut names = HashSet::new();
    let mut cursors = HashSet::new();
    let mut cursor = None;
    let has_none = server.peer_info().is_some_and(|info| info.capabilities.tools.is_none());
    // The last page has no next cursor, which repeats the first page's. A circle ends it too.
    while cursors.insert(cursor.clone()) {
        if cursors.len() > MAX_PAGES {
            eprintln!("only the first {MAX_PAGES} pages of tools are offered");
            break;
        }
        let params = PaginatedRequestParams::default().with_cursor(cursor);
        let request = ClientRequest::ListToolsRequest(ListToolsRequest::with_param(params));
        // A page with a malformed tool arrives as a result of no known kind.
        let page = match server.send_request(request).await {
            Err(_) if has_none => break,
            page => json!(page?),
        };
        for tool in page["tools"].as_array().ok_or(BridgeError::Shape("list of tools"))? {
            match spec(tool) {
                Ok(spec) if names.insert(spec.name.clone()) => tools.push(spec),
                Ok(_) => {}
                Err(why) => eprintln!("the tool {} is left out: {why}", tool["name"]),
            }
        }
        cursor = page["nextCursor"].as_str().map(str::to_owned);
    }
    Ok(tools)
}

fn spec(tool: &Value) -> Result<ToolSpec, &'static str> {
    let name = tool["name"].as_str().filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len()));
    let name = name.ok_or("it needs a name of 1 to 128 bytes")?;
    if name.contains(char::is_control) {
        return Err("its name holds a control character");
    }
    if is_deeper_than(&tool["inputSchema"], MAX_SCHEMA_DEPTH) {
        return Err("its schema is nested too deeply");
    }
    let mut texts = ["description", "title"].into_iter().filter_map(|key| tool[key].as_str());
    let description = texts.find(|text| !text.trim().is_empty()).unwrap_or(name);
    let mut spec = ToolSpec::new(name, description, tool["inputSchema"].clone());
    let hints = |hint: &str| tool["annotations"][hint] == true;
    spec.read_only = hints("readOnlyHint");
    spec.parallel = spec.read_only;
    spec.idempotent = hints("idempotentHint");
    Ok(spec)
}

fn is_deeper_than(value: &Value, depth: usize) -> bool {
    let inner = |value| depth == 0 || is_deeper_than(value, depth - 1);
    match value {
        Value::Array(items) => items.iter().any(inner),
        Value::Object(fields) => fields.values().any(inner),
        _ => false,
    }
}
