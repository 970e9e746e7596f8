//! The `openai` sidecar: any server with OpenAI's Chat Completions API.

mod assembly;
mod failure;
mod http;
mod request;

use serde::Deserialize;
use turnhouse_sdk::{
    Error, Extension, Stream,
    protocol::extension::{
        Capabilities, Endpoint, Initialize, ListModels, ModelSpec, ProviderRequest, ProviderSpec,
        Reply,
    },
};

use crate::{assembly::Assembly, http::Http};

#[derive(Default)]
pub struct OpenAi {
    http: Http,
}

impl Extension for OpenAi {
    const MAX_CONCURRENCY: u32 = 512;

    fn initialize(&self, host: &Initialize) -> Result<Capabilities, Error> {
        let provider = |name| {
            let mut provider = ProviderSpec::new(name, "An OpenAI-compatible endpoint");
            provider.dynamic_models = true;
            provider
        };
        Ok(host
            .endpoints
            .iter()
            .map(provider)
            .fold(Capabilities::default(), Capabilities::with_provider))
    }

    async fn reply(&self, request: ProviderRequest, stream: Stream) -> Result<Reply, Error> {
        let endpoint = endpoint(&request.endpoint)?;
        let mut events = self
            .http
            .events(endpoint, "chat/completions", &request::body(&request, endpoint))
            .await?;
        let mut assembly = Assembly::default();
        while let Some(data) = events.next().await? {
            if data.trim() == "[DONE]" {
                return assembly.finish(true, &request);
            }
            let delta = assembly.add(&data)?;
            if !delta.thinking.is_empty() {
                stream.thinking(&delta.thinking).await;
            }
            if !delta.text.is_empty() {
                stream.text(&delta.text).await;
            }
        }
        assembly.finish(false, &request)
    }

    async fn models(&self, request: ListModels) -> Result<Vec<ModelSpec>, Error> {
        #[derive(Deserialize)]
        struct Listing {
            data: Option<Vec<Listed>>,
        }
        #[derive(Deserialize)]
        struct Listed {
            id: String,
        }

        let listing: Listing = self.http.get(endpoint(&request.endpoint)?, "models").await?;
        Ok(listing.data.into_iter().flatten().map(|model| ModelSpec::new(model.id)).collect())
    }
}

fn endpoint(endpoint: &Option<Endpoint>) -> Result<&Endpoint, Error> {
    endpoint.as_ref().ok_or_else(|| Error::new("the host sent no endpoint"))
}
