//! Finding the servers in another client's config.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use turnhouse_home::text;

use super::ImportError;

/// Where each client keeps its servers, as JSON pointers. `/mcp/servers` is VS Code's, and must be
/// tried before `/mcp`.
const ROOTS: [&str; 6] =
    ["/mcpServers", "/mcp/servers", "/servers", "/mcp_servers", "/context_servers", "/mcp"];
/// Lists beside the servers, which name those that are switched off.
const SWITCHED_OFF: [&str; 2] = ["/disabledMcpServers", "/mcp/excluded"];
/// A config in one of these belongs to the folder above.
const CLIENTS_FOLDERS: [&str; 7] =
    [".claude", ".codex", ".cursor", ".gemini", ".roo", ".vscode", ".zed"];

/// A server, as the other client has it.
pub(super) struct Found {
    pub(super) name: String,
    pub(super) entry: Value,
    /// Its relative paths start here.
    pub(super) project: PathBuf,
    pub(super) is_switched_off: bool,
}

pub(super) fn servers(file: &Path) -> Result<Vec<Found>, ImportError> {
    let config = parse(file, &text::read_settings(file)?)?;
    let mut folder = std::path::absolute(file)?;
    folder.pop();
    if CLIENTS_FOLDERS.iter().any(|name| folder.ends_with(name)) {
        folder.pop();
    }
    let folder = folder.canonicalize().unwrap_or(folder);
    // Claude Code also keeps a list for each project.
    let projects = config["projects"].as_object().into_iter().flatten();
    let scopes = [(folder, &config)].into_iter().chain(projects.map(|(at, it)| (at.into(), it)));
    let mut servers = Vec::new();
    for (project, scope) in scopes {
        servers.extend(table_in(scope).into_iter().flatten().map(|(name, entry)| Found {
            name: name.clone(),
            entry: entry.clone(),
            project: project.clone(),
            is_switched_off: is_switched_off(scope, name),
        }));
    }
    if servers.is_empty() { Err(ImportError::NoServers) } else { Ok(servers) }
}

/// A plugin's `.mcp.json` may have its servers at the top level.
fn table_in(scope: &Value) -> Option<&Map<String, Value>> {
    let mut tables = ROOTS.iter().filter_map(|root| scope.pointer(root)?.as_object());
    let is_a_server = |entry: &Value| {
        ["command", "url"].iter().any(|key| entry.get(key).is_some_and(|it| !it.is_object()))
    };
    let bare = scope.as_object().filter(|all| all.values().all(is_a_server));
    bare.or_else(|| tables.find(|table| !table.is_empty()))
}

fn is_switched_off(scope: &Value, name: &str) -> bool {
    let has_it = |list| Some(scope.pointer(list)?.as_array()?.iter().any(|it| it == name));
    SWITCHED_OFF.into_iter().any(|list| has_it(list) == Some(true))
        || has_it("/mcp/allowed") == Some(false)
}

fn parse(file: &Path, source: &str) -> Result<Value, ImportError> {
    if file.extension().is_none_or(|extension| extension != "toml") {
        let parsed = jsonc_parser::parse_to_serde_value(source, &Default::default());
        return parsed.or_else(|error| toml::from_str(source).map_err(|_| error.into()));
    }
    // The parser's own report quotes the line, which may hold a secret.
    toml::from_str(source).map_err(|error| {
        let line = text::line_at(source, error.span().map_or(0, |span| span.start));
        ImportError::Toml(line, error.message().to_owned())
    })
}
