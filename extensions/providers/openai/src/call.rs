//! One call of the host's, from its request to the server's reply.

use std::sync::Arc;

use serde_json::Value;
use turnhouse_http::{Events, IncomingCalls, RequestError, StreamFormat, Toolset};
use turnhouse_sdk::{
    Error, Stream,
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
    notices: Vec<String>,
}

impl<'a> Call<'a> {
    pub(crate) fn new(server: &'a Server, request: ProviderRequest, quirks: Quirks) -> Self {
        let tools = Toolset::new(&request.tools, server.dialect.schema_style(&request.model_id));
        Self { server, request, tools: tools.into(), quirks }
    }

    /// Sends the request again for as long as a rejection teaches something new about its form.
    /// Gives the quirks with which it was accepted.
    pub(crate) async fn send(mut self) -> Result<(Accepted, Quirks), Error> {
        // The error from an API that was given up for another. If that is missing too, this is the
        // one to report.
        // From the API that was given up. If the other is missing too, this is the one to report.
        let mut first_failure = None;
        loop {
            let api_kind = self.server.api_kind(self.quirks);
            let (mut body, notices) = self.body(api_kind);
            match self.post(api_kind, &mut body).await {
                Ok(events) => {
                    let incoming = IncomingCalls::new(&self.request, self.tools.clone());
                    let tools = self.tools;
                    let max_tokens = self.request.max_tokens;
                    let accepted =
                        Accepted { api_kind, events, incoming, tools, max_tokens, notices };
                    self.quirks.has_usual_api |= api_kind != ApiKind::Chat;
                    return Ok((accepted, self.quirks));
                }
                Err(failure) if self.quirks.learn(&failure, self.server, api_kind, &body) => {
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

    fn body(&self, api_kind: ApiKind) -> (Value, Vec<String>) {
        let mut body = match api_kind {
            ApiKind::Responses => responses::body(self),
            ApiKind::Chat => chat::body(self),
            ApiKind::Ollama => ollama::body(self),
        };
        let notices = self.quirks.unsupported.remove_from(&mut body);
        self.server.omit.remove_from(&mut body);
        self.server.extra_body.add_to(&mut body);
        // Last, since the host keeps to this window whatever the options say.
        if api_kind == ApiKind::Ollama {
            ollama::set_window(&mut body, self.request.context_window);
        }
        (body, notices)
    }

    async fn post(&self, api_kind: ApiKind, body: &mut Value) -> Result<Events, RequestError> {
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
        let Self { api_kind, events, incoming, tools, max_tokens, notices } = self;
        let reply = match api_kind {
            ApiKind::Responses => {
                events.relay(responses::ResponsesAssembly::new(incoming, max_tokens), stream).await
            }
            ApiKind::Chat => events.relay(chat::ChatAssembly::new(incoming), stream).await,
            ApiKind::Ollama => events.relay(ollama::OllamaAssembly::new(incoming), stream).await,
        };
        let mut reply = reply.map_err(|failure| failure.into_error(&tools))?;
        reply.notices.extend(notices);
        Ok(reply)
    }
}
