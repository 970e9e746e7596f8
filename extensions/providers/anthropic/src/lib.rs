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
        Ok(turnhouse_http::providers(host, "An endpoint with Anthropic's Messages API"))
    }

    async fn reply(&self, request: ProviderRequest, stream: Stream) -> Result<Reply, Error> {
        let server = Server::new(&self.clients, &request.endpoint)?;
        let api = &server.api;
        let model = &request.model_id;
        let mut abilities =
            self.abilities.get(api, model).unwrap_or_else(|| Abilities::undescribed(model));
        let tools = Arc::new(Toolset::new(&request.tools, Style::Standard));
        let mut unsupported = self.unsupported.get(api, model).unwrap_or_default();
        // The request is sent again for as long as a rejection teaches something new about it.
        let (events, notices) = loop {
            let mut body = request::body(&request, &tools, &server.options, &abilities);
            let notices = unsupported.remove_from(&mut body);
            match server.post(model, &mut body).await {
                Ok(events) => break (events, notices),
                Err(RequestError::Server(error)) if unsupported.learn(&error, &body) => {}
                Err(RequestError::Server(error))
                    if request.max_tokens.is_none() && abilities.lower_guess(&error) =>
                {
                    self.abilities.set(api, model, abilities.clone());
                }
                Err(failure) => return api.label(Err(failure.into_error(&tools))),
            }
        };
        self.unsupported.set(api, model, unsupported);

        let blocks = MessagesAssembly::new(IncomingCalls::new(&request, tools.clone()));
        // The request may be megabytes, and the stream may last for minutes.
        drop(request);
        let reply = events.relay(blocks, &stream).await;
        let mut reply = api.label(reply.map_err(|failure| failure.into_error(&tools)))?;
        reply.notices.extend(notices);
        Ok(reply)
    }

    async fn models(&self, request: ListModels) -> Result<Vec<ModelSpec>, Error> {
        let server = Server::new(&self.clients, &request.endpoint)?;
        let Some(id) = &request.model_id else { return Ok(discovery::list(&server).await?) };
        let (spec, abilities) = discovery::look_up(&server, id).await?;
        self.abilities.set(&server.api, id, abilities);
        Ok(vec![spec])
    }
}
