//! The `anthropic` sidecar: any server with Anthropic's Messages API.
//!
//! A call's body is built in `request`, from the history as `messages` translates it and from what
//! `discovery` has learned of the model. `assembly` turns the stream into a reply.

mod assembly;
mod cache;
mod discovery;
mod messages;
#[cfg(test)]
mod properties;
mod request;
mod server;
mod thinking;

use std::sync::Arc;

use turnhouse_http::{
    Clients, IncomingCalls, PerModel, RequestError, Toolset, Unsupported, schema::Style,
};
use turnhouse_sdk::{
    Error, Extension, Stream,
    protocol::WireApi,
    protocol::extension::{
        Capabilities, Initialize, ListModels, ModelSpec, ProviderRequest, Reply,
    },
};

use crate::{assembly::MessagesAssembly, discovery::Abilities, server::Server};

/// The sidecar. It keeps connections and what it has learned of each model, and no keys or prompts.
#[derive(Default)]
pub struct Anthropic {
    clients: Clients,
    /// The host asks about a model before it calls it, and the answer is kept here for the call. It
    /// outlives a failed look-up, so that a request keeps its shape and its cached prefix.
    abilities: PerModel<Abilities>,
    /// The optional fields that each model's server has rejected.
    unsupported: PerModel<Unsupported>,
}

impl Extension for Anthropic {
    const MAX_CONCURRENCY: u32 = 4096;

    fn initialize(&self, host: &Initialize) -> Result<Capabilities, Error> {
        let description = "An endpoint with Anthropic's Messages API";
        Ok(turnhouse_http::providers(host, description, &[WireApi::Messages]))
    }

    async fn reply(&self, request: ProviderRequest, stream: Stream) -> Result<Reply, Error> {
        let server = Server::new(&self.clients, &request.endpoint)?;
        let api = &server.api;
        let model = &request.model_id;
        let mut abilities =
            self.abilities.get(api, model).unwrap_or_else(|| Abilities::undescribed(model));
        let tools = Arc::new(Toolset::of_request(&request, Style::Standard));
        let mut unsupported = self.unsupported.get(api, model).unwrap_or_default();
        // The request is sent again for as long as a rejection teaches something new about it.
        let (events, omissions) = loop {
            let mut body =
                request::body(&request, &tools, &server.options, &abilities, unsupported)?;
            match server.post(&request, &mut body).await {
                Ok(events) => break (events, body.omissions),
                Err(RequestError::Server(error))
                    if !body.is_original()
                        && unsupported.learn(&error, &body.json, request.controls.is_some()) => {}
                Err(RequestError::Server(error))
                    if request.max_tokens.is_none() && abilities.lower_guess(&error) =>
                {
                    self.abilities.set(api, model, abilities.clone());
                }
                Err(failure) => return api.label(Err(failure.into_error(&tools))),
            }
        };
        self.unsupported.set(api, model, unsupported.worth_keeping());

        let blocks = MessagesAssembly::new(IncomingCalls::new(&request, tools.clone()));
        // The request may be megabytes, and the stream may last for minutes.
        drop(request);
        let reply = events.relay(blocks, omissions, &stream).await;
        api.label(reply.map_err(|failure| failure.into_error(&tools)))
    }

    async fn models(&self, request: ListModels) -> Result<Vec<ModelSpec>, Error> {
        let server = Server::new(&self.clients, &request.endpoint)?;
        let Some(id) = &request.model_id else { return Ok(discovery::list(&server).await?) };
        let (spec, abilities) = discovery::look_up(&server, id).await?;
        self.abilities.set(&server.api, id, abilities);
        Ok(vec![spec])
    }
}
