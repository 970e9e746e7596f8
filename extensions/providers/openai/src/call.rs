//! One call of the host's, from its request to the server's reply.

use std::sync::Arc;

use serde_json::Value;
use turnhouse_http::{Events, Failure, Framing, IncomingCalls, Toolset};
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
    server::{Server, Wire},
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
    wire: Wire,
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
        // From the API that was given up. If the other is missing too, this is the one to report.
        let mut first_failure = None;
        loop {
            let wire = self.server.wire(self.quirks);
            let (mut body, notices) = self.body(wire);
            match self.post(wire, &mut body).await {
                Ok(events) => {
                    let incoming = IncomingCalls::new(&self.request, self.tools.clone());
                    let (tools, max_tokens) = (self.tools, self.request.max_tokens);
                    let accepted = Accepted { wire, events, incoming, tools, max_tokens, notices };
                    self.quirks.has_usual_api |= wire != Wire::Chat;
                    return Ok((accepted, self.quirks));
                }
                Err(failure) if self.quirks.learn(&failure, self.server, wire, &body) => {
                    if self.server.wire(self.quirks) != wire {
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

    fn body(&self, wire: Wire) -> (Value, Vec<String>) {
        let mut body = match wire {
            Wire::Responses => responses::body(self),
            Wire::Chat => chat::body(self),
            Wire::Ollama => ollama::body(self),
        };
        let notices = self.quirks.unsupported.take_from(&mut body);
        self.server.omit.take_from(&mut body);
        self.server.extra_body.add_to(&mut body);
        // Last, since the host keeps to this window whatever the options say.
        if wire == Wire::Ollama {
            ollama::set_window(&mut body, self.request.context_window);
        }
        (body, notices)
    }

    async fn post(&self, wire: Wire, body: &mut Value) -> Result<Events, Failure> {
        let mut api = self.server.api.clone();
        if let Some(key) = self.request.cache_key.as_ref().filter(|_| self.is(Dialect::Xai)) {
            api = api.with_header("x-grok-conv-id", key)?;
        }
        match wire {
            Wire::Responses => api.at(&["responses"]).events(body, Framing::Sse).await,
            Wire::Chat => api.at(&["chat", "completions"]).events(body, Framing::Sse).await,
            Wire::Ollama => api.above("v1").at(&["api", "chat"]).events(body, Framing::Lines).await,
        }
    }
}

impl Accepted {
    pub(crate) async fn relay(self, stream: &Stream) -> Result<Reply, Error> {
        let Self { wire, events, incoming, tools, max_tokens, notices } = self;
        let reply = match wire {
            Wire::Responses => {
                events.relay(responses::Items::new(incoming, max_tokens), stream).await
            }
            Wire::Chat => events.relay(chat::Chunks::new(incoming), stream).await,
            Wire::Ollama => events.relay(ollama::Lines::new(incoming), stream).await,
        };
        let mut reply = reply.map_err(|failure| failure.into_error(&tools))?;
        reply.notices.extend(notices);
        Ok(reply)
    }
}
