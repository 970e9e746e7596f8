//! An endpoint with its options read.

use serde::Deserialize;
use turnhouse_http::{Api, Body, Clients, Events, ExtraBody, Omit, RequestError, StreamFormat};
use turnhouse_sdk::protocol::extension::{Endpoint, ProviderRequest};

use crate::cache::CacheLifetime;

const API_VERSION: &str = "2023-06-01";
const VERTEX_API_VERSION: &str = "vertex-2023-10-16";
/// How Vertex AI's path ends, whatever host or gateway it is reached through.
const VERTEX_PATH_END: &str = "/publishers/anthropic";

/// Where one call goes: Anthropic's API, a server like it, or Vertex AI.
pub(crate) struct Server {
    /// At `/v1`, or at Vertex AI's publisher.
    pub(crate) api: Api,
    /// Vertex AI has the model in the path, takes a bearer token, and lists no models.
    pub(crate) is_vertex: bool,
    pub(crate) options: Options,
}

/// The provider's `options` in config.toml.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Options {
    pub(crate) cache: CacheLifetime,
    betas: Vec<String>,
    pub(crate) extra_body: ExtraBody,
    pub(crate) omit: Omit,
}

impl Server {
    pub(crate) fn new(
        clients: &Clients,
        endpoint: &Option<Endpoint>,
    ) -> Result<Self, RequestError> {
        let endpoint = turnhouse_http::endpoint(endpoint)?;
        let options: Options = turnhouse_http::options(endpoint)?;
        let api = clients.api(endpoint)?;
        let is_vertex = api.url().path().trim_end_matches('/').ends_with(VERTEX_PATH_END);
        let mut api = if is_vertex {
            api.with_key("authorization", endpoint)?
        } else {
            // base_url needs no `/v1`, but those who also use the `openai` plugin will write one.
            let api = api.above("v1").at(&["v1"]).with_key("x-api-key", endpoint)?;
            api.with_header("anthropic-version", API_VERSION)?
        };
        if !options.betas.is_empty() {
            api = api.with_list_item("anthropic-beta", &options.betas.join(","))?;
        }
        Ok(Self { api, is_vertex, options })
    }

    pub(crate) async fn post(
        &self,
        request: &ProviderRequest,
        body: &mut Body,
    ) -> Result<Events, RequestError> {
        let mut api = if self.is_vertex {
            body.json.as_object_mut().and_then(|fields| fields.remove("model"));
            body.json["anthropic_version"] = VERTEX_API_VERSION.into();
            self.api.at(&["models", &format!("{}:streamRawPredict", request.model_id)])
        } else {
            self.api.at(&["messages"])
        };
        if let Some(betas) = request.original.as_ref().and_then(|it| it.betas.as_ref()) {
            api = api.with_list_item("anthropic-beta", betas)?;
        }
        api.events(&body.json, StreamFormat::Sse).await
    }
}
