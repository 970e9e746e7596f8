//! `turnhouse mcp`, and the MCP servers in config.toml as other commands need them.

pub(super) mod editor;
mod entry;
mod foreign;
mod import;
mod login;

use std::{collections::BTreeMap, path::PathBuf};

use clap::Subcommand;
use turnhouse_daemon::{ConfigError, mcp_servers, read_config};
use turnhouse_home::{Home, text};
use turnhouse_host::mcp::McpServer;

pub(crate) use self::import::ImportError;
use self::login::LoginArgs;
use crate::failure::Failure;

#[derive(Subcommand)]
pub(crate) enum McpCommand {
    /// Add the servers in a config of Claude, Cursor, VS Code or Codex to config.toml
    Import { file: PathBuf },
    /// Sign in to a server with OAuth, in your browser
    Login(LoginArgs),
    /// Delete the tokens of a server, or of all of a bundle's
    Logout { name: String },
}

pub(crate) async fn run(home: &Home, command: McpCommand, json: bool) -> Result<(), Failure> {
    match command {
        McpCommand::Import { file } => import::import(home, &file, json),
        McpCommand::Login(args) => login::login(home, args, json).await,
        McpCommand::Logout { name } => login::logout(home, &name, json).await,
    }
}

/// The servers that config.toml has now.
pub(super) fn configured(home: &Home) -> Result<BTreeMap<String, McpServer>, ConfigError> {
    mcp_servers(&home.config_file(), read_config(&home.config_file())?)
}

pub(super) fn is_configured(home: &Home, id: &str) -> bool {
    configured(home).is_ok_and(|servers| servers.contains_key(id))
}

/// The name with what Turnhouse cannot use taken out. Other clients allow any name, but here it
/// also names a folder and starts each tool's name.
pub(crate) fn usable_name(written: &str) -> String {
    let words = written.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '-');
    let name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    if name.is_empty() { "server".into() } else { text::cut(&name, 64).to_owned() }
}
