//! The bridge that makes one MCP server a Turnhouse sidecar. It runs in the server's sandbox, so
//! the daemon reads no MCP and speaks no HTTP. Its stderr is the server's log.

mod call;
mod connect;
mod error;
mod lines;
mod listener;
mod listing;
mod output;
mod selection;

use std::{
    io,
    sync::{Arc, OnceLock},
};

use rmcp::{Peer, RoleClient};
use serde::Deserialize;
use turnhouse_sdk::{
    Error, Extension, Progress, Registry,
    protocol::extension::{Capabilities, Initialize, ToolCall, ToolOutput, ToolSpec},
};

use crate::{error::BridgeError, listener::Listener, selection::Selection};

/// Serves the bridge on stdio, until the host closes it. The kit's generic `serve` is called here so
/// that it is compiled with this crate, which a release build leaves unoptimized to save time.
pub fn serve() -> io::Result<()> {
    turnhouse_sdk::serve(Bridge::default())
}

/// The sidecar for one MCP server. It offers the server's tools as its own, keeps that list
/// current, and exits when the server does.
#[derive(Default)]
struct Bridge(OnceLock<Connected>);

struct Connected {
    server: Peer<RoleClient>,
    listener: Arc<Listener>,
    /// The tools at the start. Later lists reach the host through the [`Registry`].
    first_tools: Vec<ToolSpec>,
}

impl Bridge {
    fn connected(&self) -> Result<&Connected, Error> {
        self.0.get().ok_or_else(|| Error::new("the server is not connected"))
    }
}

impl Extension for Bridge {
    const MAX_CONCURRENCY: u32 = 64;

    async fn prepare(&self, host: &Initialize, registry: Registry) -> Result<(), Error> {
        let listener = Arc::new(Listener::default());
        let server = connect::connect(host, &listener).await?;
        listener.subscribe(&server).await;
        let selection = Selection::deserialize(&host.config).map_err(Error::new)?;
        let first_tools = selection.apply(listing::tools(&server).await?);
        tokio::spawn(listener.clone().keep_current(server.clone(), selection, registry));
        let _ = self.0.set(Connected { server, listener, first_tools });
        Ok(())
    }

    fn initialize(&self, _: &Initialize) -> Result<Capabilities, Error> {
        let Connected { server, first_tools, .. } = self.connected()?;
        let mut capabilities = Capabilities::default();
        capabilities.tools.clone_from(first_tools);
        capabilities.instructions = server.peer_info().and_then(|info| info.instructions.clone());
        Ok(capabilities)
    }

    async fn call_tool(&self, call: ToolCall, progress: Progress) -> Result<ToolOutput, Error> {
        let Connected { server, listener, .. } = self.connected()?;
        let result = call::call(server, listener, call, &progress).await;
        // If the call changed the tools, the next round is to have the new ones.
        listener.settled().await;
        result.map(output::output).map_err(BridgeError::into)
    }
}
