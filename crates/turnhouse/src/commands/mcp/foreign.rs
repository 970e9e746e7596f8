//! Finding the servers in another client's config.

use std::path::Path;

use serde_json::Value;
use turnhouse_home::text;

use super::ImportError;

/// Where each client keeps its servers, as JSON pointers. `/mcp/servers` is VS Code's, and must be
/// tried before `/mcp`.
const ROOTS: [&str; 6] =
    ["/mcpServers", "/mcp/servers", "/servers", "/mcp_servers", "/context_servers", "/mcp"];

pub(super) fn servers(file: &Path) -> Result<Vec<(String, Value)>, ImportError> {
    let config = parse(file, &text::read_settings(file)?)?;
    // Claude Code also keeps a list for each project.
    let projects = config["projects"].as_object().into_iter().flat_map(|all| all.values());
    let tables = [&config].into_iter().chain(projects).filter_map(|scope| {
        let mut tables = ROOTS.iter().filter_map(|root| scope.pointer(root)?.as_object());
        tables.find(|table| !table.is_empty())
    });
    let servers: Vec<_> = tables.flat_map(Clone::clone).collect();
    if servers.is_empty() { Err(ImportError::NoServers) } else { Ok(servers) }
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
