//! The `openai` sidecar: any server with OpenAI's Responses or Chat Completions API, and Ollama.
//!
//! `chat`, `responses` and `ollama` each build one API's request and assemble its reply. `call`
//! picks among them by the server's `dialect`, which is known beforehand, and by its `quirks`,
//! which are learned from what it rejects.

mod call;
mod chat;
mod dialect;
mod discovery;
mod embeddings;
mod ollama;
mod quirks;
mod reply_format;
mod responses;
mod server;
mod usage;

use turnhouse_http::{Clients, PerModel};
use turnhouse_sdk::{
    Error, Extension, Stream,
    protocol::WireApi,
    protocol::extension::{
        Capabilities, Initialize, ListModels, ModelSpec, ProviderRequest, Reply,
    },
};

use crate::{call::Call, quirks::Quirks, server::Server};

/// The sidecar. It keeps connections and what it has learned of each model, and no keys or prompts.
#[derive(Default)]
pub struct OpenAi {
    clients: Clients,
    quirks: PerModel<Quirks>,
}

impl Extension for OpenAi {
    const MAX_CONCURRENCY: u32 = 4096;

    fn initialize(&self, host: &Initialize) -> Result<Capabilities, Error> {
        let apis = [WireApi::Chat, WireApi::Responses, WireApi::Embeddings];
        Ok(turnhouse_http::providers(host, "An OpenAI-compatible endpoint", &apis))
    }

    async fn reply(&self, request: ProviderRequest, stream: Stream) -> Result<Reply, Error> {
        let server = Server::new(&self.clients, &request.provider_id, &request.endpoint)?;
        if let Some(body) = embeddings::body(&request) {
            return server.api.label(embeddings::fetch(&server, body, &stream).await);
        }
        let model = request.model_id.clone();
        let quirks = self.quirks.get(&server.api, &model).unwrap_or_default();
        // Boxed, since it is larger than the long wait for the reply.
        let sent = Box::pin(Call::new(&server, request, quirks).send()).await;
        let (accepted, quirks) = match sent {
            Ok(accepted) => accepted,
            Err(error) => return server.api.label(Err(error)),
        };
        let unsupported = quirks.unsupported.worth_keeping();
        self.quirks.set(&server.api, &model, Quirks { unsupported, ..quirks });
        server.api.label(accepted.relay(&stream).await)
    }

    async fn models(&self, request: ListModels) -> Result<Vec<ModelSpec>, Error> {
        let server = Server::new(&self.clients, &request.provider_id, &request.endpoint)?;
        let wanted = request.model_id.as_deref();
        let found = discovery::models(&server, wanted).await?;
        if let Some(model) = wanted.filter(|_| found.is_self_hosted) {
            let quirks = self.quirks.get(&server.api, model).unwrap_or_default();
            self.quirks.set(&server.api, model, Quirks { is_another_server: true, ..quirks });
        }
        Ok(found.specs)
    }
}
