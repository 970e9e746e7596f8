//! `turnhouse mcp`.

pub(super) mod editor;
mod entry;
mod foreign;
mod import;
mod login;

use std::path::PathBuf;

use clap::Subcommand;
use turnhouse_home::Home;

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
