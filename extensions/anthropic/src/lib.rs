//! The `anthropic` sidecar: any server with Anthropic's Messages API.

mod assembly;
mod cache;
mod discovery;
mod messages;
#[cfg(test)]
mod properties;
mod request;
mod server;
mod thinking;

use turnhouse_http::{Clients, IncomingCalls};
use turnhouse_sdk::{
    Error, Extension, Stream,
    protocol::extension::{
        Capabilities, Initialize, ListModels, ModelSpec, ProviderRequest, Reply,
    },
};

use crate::{assembly::Blocks, discovery::Catalogue, server::Server};

#[derive(Default)]
pub struct Anthropic {
    clients: Clients,
    catalogue: Catalogue,
}

impl Extension for Anthropic {
    const MAX_CONCURRENCY: u32 = 512;

    fn initialize(&self, host: &Initialize) -> Result<Capabilities, Error> {
        Ok(turnhouse_http::providers(host, "An endpoint with Anthropic's Messages API"))
    }

    async fn reply(&self, request: ProviderRequest, stream: Stream) -> Result<Reply, Error> {
        let server = Server::new(&self.clients, &request.endpoint)?;
        let abilities = self.catalogue.abilities(&server.api, &request.model_id);
        let body = request::body(&request, &server.options, &abilities);
        let blocks = Blocks::new(IncomingCalls::new(&request));
        // It may be megabytes, and the stream may last for minutes.
        drop(request);
        let events = server.api.at(&["messages"]).events(body).await?;
        Ok(events.relay(blocks, &stream).await?)
    }

    async fn models(&self, request: ListModels) -> Result<Vec<ModelSpec>, Error> {
        let Server { api, .. } = Server::new(&self.clients, &request.endpoint)?;
        Ok(match &request.model_id {
            Some(id) => vec![self.catalogue.look_up(&api, id).await?],
            None => discovery::list(&api).await?,
        })
    }
}
