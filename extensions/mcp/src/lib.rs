//! The bridge that makes MCP servers and a bundle's command hooks a Turnhouse sidecar. It runs in their sandbox,
//! so the daemon reads no MCP and speaks no HTTP. Its stderr is their log.

mod call;
mod connect;
mod elicitation;
mod error;
mod hooks;
mod lines;
mod listener;
mod listing;
mod oauth;
mod output;
mod prompts;
mod resources;
mod selection;
mod server;
mod signed;

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, OnceLock},
};

use futures_util::future::join_all;
pub use oauth::serve_sign_in;
use serde::Deserialize;
use turnhouse_plugin::CommandHook;
use turnhouse_sdk::{
    Error, Extension, Progress, Registry,
    protocol::extension::{
        Capabilities, GetPrompt, HookAction, HookEvent, Initialize, ToolCall, ToolOutput, ToolSpec,
    },
};

use crate::{
    error::BridgeError,
    hooks::Hooks,
    server::{Entry, Server},
};

/// Serves the bridge on stdio, until the host closes it. The kit's generic `serve` is called here so
/// that it is compiled with this crate, which a release build leaves unoptimized to save time.
pub fn serve() -> io::Result<()> {
    turnhouse_sdk::serve(Bridge::default())
}

/// The `config` of `initialize`.
#[derive(Deserialize)]
struct Config {
    servers: BTreeMap<String, Entry>,
    /// Whether a tool's name begins with its server's.
    names_its_servers: bool,
    /// Otherwise it goes on without a server that does not start.
    needs_every_server: bool,
    hooks: Vec<CommandHook>,
    is_trial: bool,
    notices: Vec<String>,
}

/// The sidecar for one extension. It offers its servers' tools as its own, keeps that list current, and exits
/// when a server does.
#[derive(Default)]
struct Bridge(OnceLock<Arc<Parts>>);

struct Parts {
    servers: Vec<Server>,
    hooks: Hooks,
    notices: Vec<String>,
}

impl Bridge {
    fn parts(&self) -> Result<&Parts, Error> {
        self.0.get().map(Arc::as_ref).ok_or_else(|| Error::new("the server is not connected"))
    }
}

impl Parts {
    /// Of two with one name, the first is kept.
    fn tools(&self) -> Vec<ToolSpec> {
        let mut names = std::collections::HashSet::new();
        self.servers
            .iter()
            .flat_map(Server::tools)
            .filter(|tool| names.insert(tool.name.clone()))
            .collect()
    }

    /// The server that has a tool, and its own name for that.
    fn owner_of<'a>(&self, tool: &'a str) -> Option<(&Server, &'a str)> {
        self.servers.iter().find_map(|server| Some((server, server.own_name_of(tool)?)))
    }
}

impl Extension for Bridge {
    const MAX_CONCURRENCY: u32 = 64;

    async fn prepare(&self, host: &Initialize, registry: Registry) -> Result<(), Error> {
        let Config {
            servers: entries,
            names_its_servers,
            needs_every_server,
            hooks,
            is_trial,
            mut notices,
        } = Config::deserialize(&host.config).map_err(Error::new)?;
        let start = async |(name, entry): (String, Entry)| {
            let prefix = if names_its_servers { format!("{name}_") } else { String::new() };
            (name.clone(), Server::start(name, prefix, entry, host, &registry).await)
        };
        let mut servers = Vec::new();
        for (name, started) in join_all(entries.into_iter().map(start)).await {
            let named = if names_its_servers { format!("{name}: ") } else { String::new() };
            match started {
                Ok(server) => servers.push(server),
                // What it wrote as it ended says why, and the host shows that of a sidecar that dies.
                Err(BridgeError::Ended(how)) if needs_every_server => {
                    eprintln!("{named}{how}");
                    std::process::exit(1)
                }
                Err(error) if needs_every_server => {
                    return Err(Error::new(named + &error.for_extension(&host.plugin_id)));
                }
                Err(error) => notices.push(format!(
                    "its server {name} did not start: {}",
                    error.for_extension(&host.plugin_id)
                )),
            }
        }
        notices.iter().for_each(|notice| eprintln!("{notice}"));
        let hooks = Hooks { id: host.plugin_id.clone(), hooks, is_trial };
        let parts = self.0.get_or_init(|| Arc::new(Parts { servers, hooks, notices }));
        for at in 0..parts.servers.len() {
            let (parts, registry) = (parts.clone(), registry.clone());
            tokio::spawn(async move {
                parts.servers[at].keep_current(|| registry.replace_tools(parts.tools())).await
            });
        }
        Ok(())
    }

    fn initialize(&self, _: &Initialize) -> Result<Capabilities, Error> {
        let parts = self.parts()?;
        let mut capabilities = Capabilities::default();
        capabilities.tools = parts.tools();
        capabilities.instructions = parts
            .servers
            .iter()
            .filter_map(Server::instructions)
            .reduce(|a, b| format!("{a}\n\n{b}"));
        capabilities.prompts = parts.servers.iter().flat_map(Server::prompts).collect();
        capabilities.notices.clone_from(&parts.notices);
        Ok(capabilities)
    }

    async fn call_tool(&self, mut call: ToolCall, progress: Progress) -> Result<ToolOutput, Error> {
        let parts = self.parts()?;
        let (server, name) =
            parts.owner_of(&call.name).ok_or_else(|| Error::new("no server has that tool"))?;
        call.name = name.to_owned();
        server
            .call(call, &progress)
            .await
            .map_err(|error| Error::new(error.for_extension(&parts.hooks.id)))
    }

    async fn prompt(&self, request: GetPrompt) -> Result<String, Error> {
        for server in &self.parts()?.servers {
            if let Some(text) = server.prompt(&request).await {
                return text.map_err(Error::new);
            }
        }
        Err(Error::new("no server has that prompt"))
    }

    async fn hook(&self, event: HookEvent) -> Result<HookAction, Error> {
        let parts = self.parts()?;
        let own = event
            .tool_runtime_name
            .as_deref()
            .and_then(|it| it.strip_prefix(&format!("{}:", parts.hooks.id)));
        let own =
            own.and_then(|tool| parts.owner_of(tool)).map(|(server, tool)| (&*server.name, tool));
        parts.hooks.handle(&event, own).await.map_err(Error::new)
    }
}
