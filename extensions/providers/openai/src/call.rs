//! One call of the host's, from its request to the server's reply.

use std::sync::Arc;

use serde_json::Value;
use turnhouse_http::{Body, Events, IncomingCalls, Omissions, RequestError, StreamFormat, Toolset};
use turnhouse_sdk::{
    Error, Stream,
    protocol::WireApi,
    protocol::extension::{ProviderRequest, Reply},
};

use crate::{
    chat,
    dialect::Dialect,
    ollama,
    quirks::Quirks,
    responses,
    server::{ApiKind, Server},
};

/// All that a request's body is made from.
pub(crate) struct Call<'a> {
    pub(crate) server: &'a Server,
    pub(crate) request: ProviderRequest,
    pub(crate) tools: Arc<Toolset>,
    pub(crate) quirks: Quirks,
}

/// A call that the server has taken. The request is gone: it may be megabytes, and the stream may
/// last for minutes.
pub(crate) struct Accepted {
    api_kind: ApiKind,
    events: Events,
    incoming: IncomingCalls,
    tools: Arc<Toolset>,
    max_tokens: Option<u64>,
    omissions: Omissions,
}

impl<'a> Call<'a> {
    pub(crate) fn new(server: &'a Server, mut request: ProviderRequest, quirks: Quirks) -> Self {
        if let Some(controls) = &mut request.controls
            && server.api_kind(quirks) == ApiKind::Ollama
        {
            controls.imitate_tool_choice(&mut request.tools, &mut request.system_prompt);
        }
        let tools = Toolset::of_request(&request, server.dialect.schema_style(&request.model_id));
        Self { server, request, tools: tools.into(), quirks }
    }

    /// Sends the request again for as long as a rejection teaches something new about its form.
    /// Gives the quirks with which it was accepted.
    pub(crate) async fn send(mut self) -> Result<(Accepted, Quirks), Error> {
        // From the API that was given up. If the other is missing too, this is the one to report.
        let mut first_failure = None;
        loop {
            let api_kind = self.server.api_kind(self.quirks);
            let body = self.body(api_kind)?;
            match self.post(api_kind, &body.json).await {
                Ok(events) => {
                    let incoming = IncomingCalls::new(&self.request, self.tools.clone());
                    let tools = self.tools;
                    let max_tokens = self.request.max_tokens;
                    let Body { omissions, .. } = body;
                    let accepted =
                        Accepted { api_kind, events, incoming, tools, max_tokens, omissions };
                    self.quirks.has_usual_api |= api_kind != ApiKind::Chat;
                    return Ok((accepted, self.quirks));
                }
                Err(failure) if self.learn(&failure, api_kind, &body) => {
                    if self.server.api_kind(self.quirks) != api_kind {
                        first_failure.get_or_insert(failure);
                    }
                }
                Err(failure) => {
                    let first = first_failure.filter(|_| failure.is_unknown_api());
                    return Err(first.unwrap_or(failure).into_error(&self.tools));
                }
            }
        }
    }

    /// Whether the server is the service whose dialect it has, and so knows that service's extras.
    pub(crate) fn is(&self, dialect: Dialect) -> bool {
        self.server.dialect == dialect && !self.quirks.is_another_server
    }

    /// From the caller's own request there is nothing to learn but that the server lacks its API,
    /// or that it needs the mending which a translation to Chat Completions does.
    fn learn(&mut self, failure: &RequestError, api_kind: ApiKind, sent: &Body) -> bool {
        if let RequestError::Server(error) = failure
            && !sent.is_original()
            && self.quirks.unsupported.learn(error, &sent.json, self.request.controls.is_some())
        {
            return true;
        }
        if let RequestError::Server(error) = failure
            && error.is_invalid_request()
            && api_kind == ApiKind::Chat
            && sent.is_original()
            && self.request.controls.as_ref().is_some_and(|it| it.untranslatable.is_none())
        {
            self.request.original = None;
            return true;
        }
        self.quirks.learn(failure, self.server, api_kind, &sent.json)
            && (!sent.is_original() || self.server.api_kind(self.quirks) != api_kind)
    }

    fn body(&self, api_kind: ApiKind) -> Result<Body, RequestError> {
        let original = match api_kind {
            ApiKind::Responses => Body::original(&self.request, WireApi::Responses),
            ApiKind::Chat => chat::original(self),
            ApiKind::Ollama => None,
        };
        let mut body = original.map_or_else(|| self.translation(api_kind), Ok)?;
        self.server.omit.remove_from(&mut body.json);
        self.server.extra_body.add_to(&mut body.json);
        // Last, since the host keeps to this window whatever the options say.
        if api_kind == ApiKind::Ollama {
            ollama::set_window(&mut body.json, self.request.context_window);
        }
        Ok(body)
    }

    fn translation(&self, api_kind: ApiKind) -> Result<Body, RequestError> {
        let mut controls = self.request.controls.as_deref().cloned().unwrap_or_default();
        let json = match api_kind {
            ApiKind::Responses => responses::body(self, &mut controls),
            ApiKind::Chat => chat::body(self, &mut controls),
            ApiKind::Ollama => ollama::body(self, &mut controls),
        };
        Body::translated(&self.request, json, controls.into_losses(), self.quirks.unsupported)
    }

    async fn post(&self, api_kind: ApiKind, body: &Value) -> Result<Events, RequestError> {
        let mut api = self.server.api.clone();
        if let Some(key) = self.request.cache_key.as_ref().filter(|_| self.is(Dialect::Xai)) {
            api = api.with_header("x-grok-conv-id", key)?;
        }
        match api_kind {
            ApiKind::Responses => api.at(&["responses"]).events(body, StreamFormat::Sse).await,
            ApiKind::Chat => api.at(&["chat", "completions"]).events(body, StreamFormat::Sse).await,
            ApiKind::Ollama => {
                api.above("v1").at(&["api", "chat"]).events(body, StreamFormat::Lines).await
            }
        }
    }
}

impl Accepted {
    pub(crate) async fn relay(self, stream: &Stream) -> Result<Reply, Error> {
        let Self { api_kind, events, incoming, tools, max_tokens, omissions } = self;
        let reply = match api_kind {
            ApiKind::Responses => {
                let assembly = responses::ResponsesAssembly::new(incoming, max_tokens);
                events.relay(assembly, omissions, stream).await
            }
            ApiKind::Chat => {
                events.relay(chat::ChatAssembly::new(incoming), omissions, stream).await
            }
            ApiKind::Ollama => {
                events.relay(ollama::OllamaAssembly::new(incoming), omissions, stream).await
            }
        };
        reply.map_err(|failure| failure.into_error(&tools))
    }
}
