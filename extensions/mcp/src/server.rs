//! One connected server.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use rmcp::{Peer, RoleClient};
use serde::Deserialize;
use tokio::time::timeout;
use turnhouse_sdk::{
    Error, Progress, Registry,
    protocol::extension::{GetPrompt, Initialize, PromptSpec, ToolCall, ToolOutput, ToolSpec},
};

use crate::{
    call,
    connect::{Address, connect},
    error::BridgeError,
    listener::Listener,
    listing, output,
    prompts::Prompt,
    resources,
    selection::Selection,
};

const LISTING_TIMEOUT: Duration = Duration::from_secs(60);
/// For the lists that a server's tools can do without.
const EXTRAS_TIMEOUT: Duration = Duration::from_secs(5);

/// A server as the host describes it.
#[derive(Deserialize)]
pub(crate) struct Entry {
    #[serde(flatten)]
    selection: Selection,
    #[serde(flatten)]
    address: Address,
}

pub(crate) struct Server {
    pub(crate) name: String,
    /// Begins the names of its tools and prompts.
    prefix: String,
    peer: Peer<RoleClient>,
    listener: Arc<Listener>,
    selection: Selection,
    has_resources: bool,
    /// By its own names. Each says whether it is one of the bridge's, for resources.
    tools: Mutex<Vec<(ToolSpec, bool)>>,
    prompts: Vec<Prompt>,
}

impl Server {
    pub(crate) async fn start(
        name: String,
        prefix: String,
        Entry { selection, address }: Entry,
        host: &Initialize,
        registry: &Registry,
    ) -> Result<Self, BridgeError> {
        let listener = Arc::new(Listener::default());
        let peer = connect(&address, host, registry, &listener).await?;
        listener.subscribe(&peer).await;
        let (has_resources, prompts) = tokio::join!(
            timeout(EXTRAS_TIMEOUT, resources::exist(&peer)),
            timeout(EXTRAS_TIMEOUT, Prompt::list(&peer))
        );
        let (has_resources, prompts) =
            (has_resources.unwrap_or(false), prompts.unwrap_or_default());
        let server = Self {
            name,
            prefix,
            peer,
            listener,
            selection,
            has_resources,
            tools: Mutex::default(),
            prompts,
        };
        server.list_tools().await?;
        Ok(server)
    }

    pub(crate) fn tools(&self) -> Vec<ToolSpec> {
        let mut tools = Vec::from_iter(self.tools.lock().iter().map(|(tool, _)| tool.clone()));
        tools.iter_mut().for_each(|tool| tool.name.insert_str(0, &self.prefix));
        tools
    }

    /// None if the tool is not one of this server's.
    pub(crate) fn own_name_of<'a>(&self, tool: &'a str) -> Option<&'a str> {
        tool.strip_prefix(&self.prefix)
            .filter(|name| self.tools.lock().iter().any(|(it, _)| it.name == *name))
    }

    pub(crate) fn instructions(&self) -> Option<String> {
        self.peer.peer_info()?.instructions.clone()
    }

    pub(crate) fn prompts(&self) -> impl Iterator<Item = PromptSpec> {
        self.prompts.iter().map(|prompt| prompt.spec(&self.prefix))
    }

    /// None if the prompt is not one of this server's.
    pub(crate) async fn prompt(&self, request: &GetPrompt) -> Option<Result<String, BridgeError>> {
        let prompt = self.prompts.iter().find(|it| it.spec(&self.prefix).name == request.name)?;
        Some(prompt.get(&self.peer, &request.arguments).await)
    }

    pub(crate) async fn call(
        &self,
        call: ToolCall,
        progress: &Progress,
    ) -> Result<ToolOutput, BridgeError> {
        if self.tools.lock().iter().any(|(tool, is_ours)| *is_ours && tool.name == call.name) {
            return resources::call(&self.peer, &call).await;
        }
        let result = call::call(&self.peer, &self.listener, call, progress).await;
        // If the call changed the tools, the next round is to have the new ones.
        self.listener.settled().await;
        result.map(output::output)
    }

    /// Lists the tools again whenever they change, and has `tell_the_host` pass them on. It runs for ever.
    pub(crate) async fn keep_current<F: Future<Output = Result<(), Error>>>(
        &self,
        tell_the_host: impl Fn() -> F,
    ) {
        let mut seen = 0;
        loop {
            seen = self.listener.next_change(seen).await;
            let passed_on = async {
                timeout(LISTING_TIMEOUT, self.list_tools())
                    .await
                    .map_err(Error::new)?
                    .map_err(Error::new)?;
                tell_the_host().await
            };
            if let Err(error) = passed_on.await {
                eprintln!("the server's tools changed, but the old ones stay on offer: {error}");
            }
            self.listener.passed_on(seen).await;
        }
    }

    async fn list_tools(&self) -> Result<(), BridgeError> {
        let own = listing::tools(&self.peer).await?;
        let is_own = |name: &str| own.iter().any(|tool| tool.name == name);
        let ours =
            resources::tools().into_iter().filter(|tool| self.has_resources && !is_own(&tool.name));
        let chosen = self.selection.apply(own.iter().cloned().chain(ours).collect());
        *self.tools.lock() =
            chosen.into_iter().map(|tool| (tool.clone(), !is_own(&tool.name))).collect();
        Ok(())
    }
}
