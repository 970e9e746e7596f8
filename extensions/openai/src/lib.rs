//! The `openai` sidecar: any server with OpenAI's Chat Completions API.

mod assembly;
mod calls;
mod dialect;
mod discovery;
mod fields;
mod messages;
#[cfg(test)]
mod properties;
mod reasoning;
mod request;
mod server;

use turnhouse_http::{Clients, IncomingCalls};
use turnhouse_sdk::{
    Error, Extension, Stream,
    protocol::extension::{
        Capabilities, Initialize, ListModels, ModelSpec, ProviderRequest, Reply,
    },
};

use crate::{
    assembly::Chunks,
    fields::{filled, items},
    server::Server,
};

#[derive(Default)]
pub struct OpenAi {
    clients: Clients,
}

impl Extension for OpenAi {
    const MAX_CONCURRENCY: u32 = 512;

    fn initialize(&self, host: &Initialize) -> Result<Capabilities, Error> {
        Ok(turnhouse_http::providers(host, "An OpenAI-compatible endpoint"))
    }

    async fn reply(&self, request: ProviderRequest, stream: Stream) -> Result<Reply, Error> {
        let server = Server::new(&self.clients, &request.provider_id, &request.endpoint)?;
        let body = request::body(&request, &server);
        let chunks = Chunks::new(IncomingCalls::new(&request));
        // It may be megabytes, and the stream may last for minutes.
        drop(request);
        let events = server.api.at(&["chat", "completions"]).events(body).await?;
        Ok(events.relay(chunks, &stream).await?)
    }

    async fn models(&self, request: ListModels) -> Result<Vec<ModelSpec>, Error> {
        let server = Server::new(&self.clients, &request.provider_id, &request.endpoint)?;
        Ok(discovery::models(&server, request.model_id.as_deref()).await?)
    }
}
