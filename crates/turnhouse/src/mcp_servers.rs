//! The MCP servers in config.toml, as commands need them.

use std::collections::BTreeMap;

use turnhouse_daemon::{ConfigError, mcp_servers, read_config};
use turnhouse_home::{Home, text};
use turnhouse_host::mcp::McpServer;

/// The servers that config.toml has now.
pub(crate) fn configured(home: &Home) -> Result<BTreeMap<String, McpServer>, ConfigError> {
    mcp_servers(&home.config_file(), read_config(&home.config_file())?)
}

pub(crate) fn is_configured(home: &Home, id: &str) -> bool {
    configured(home).is_ok_and(|servers| servers.contains_key(id))
}

/// The name with what Turnhouse cannot use taken out. Other clients allow any name, but here it
/// also names a folder and starts each tool's name.
pub(crate) fn usable_name(written: &str) -> String {
    let words = written.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '-');
    let name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    if name.is_empty() { "server".into() } else { text::cut(&name, 64).to_owned() }
}
