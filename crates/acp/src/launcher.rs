//! What the bridge takes from the program that runs it.

use std::path::Path;

use futures_util::future::BoxFuture;
use serde_json::Value;
use turnhouse_client::Client;
use turnhouse_protocol::{
    ModelId,
    api::{Approval, TurnStart},
};

use crate::Error;

/// The program that runs the bridge. It knows where the daemon is, and what the user asked for on
/// the command line.
pub trait Launcher: Send + Sync {
    /// Connects to the daemon, and starts it if need be. This is called for each request, since
    /// the daemon may have been stopped after the last one.
    fn connect(&self) -> BoxFuture<'_, Result<Client, Error>>;

    /// Adds the user's settings to a turn that is about to start. The bridge then sets the model
    /// and the approval mode, which are the editor's to choose.
    fn configure_turn<'a>(
        &'a self,
        client: &'a Client,
        start: &'a mut TurnStart,
    ) -> BoxFuture<'a, Result<(), Error>>;

    /// Finds out what it takes to use one of the editor's MCP servers, and starts nothing. `entry` is as a
    /// `.mcp.json` would have it.
    fn review_server<'a>(
        &'a self,
        name: &'a str,
        entry: Value,
        cwd: &'a Path,
    ) -> BoxFuture<'a, Result<EditorServer, BoxError>>;
}

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// One of the editor's MCP servers, as the daemon knows it.
pub struct EditorServer {
    pub name: String,
    /// Its secrets, which go with each turn.
    pub variables: Vec<(String, String)>,
    /// None if the user has granted it before, just as it is.
    pub consent: Option<Consent>,
}

pub struct Consent {
    /// What the user is shown.
    pub terms: String,
    /// Grants the server and starts it. It does nothing until it is awaited.
    pub give: BoxFuture<'static, Result<(), BoxError>>,
}

/// How a session starts out, until the user changes it in the editor.
pub struct SessionDefaults {
    /// With none, the daemon picks one.
    pub model: Option<ModelId>,
    /// With none, the user is asked before each edit or command.
    pub approval: Option<Approval>,
    /// Whether it starts in plan mode.
    pub plan: bool,
    /// A configured workspace to work in, in place of the editor's folder.
    pub workspace: Option<String>,
}
