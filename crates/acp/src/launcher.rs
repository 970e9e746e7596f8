//! What the bridge takes from the program that runs it.

use futures_util::future::BoxFuture;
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
