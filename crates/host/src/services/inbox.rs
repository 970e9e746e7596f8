//! Reads a process's requests, and sends each where it belongs.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tokio::sync::SetOnce;
use turnhouse_gate::trust::Grant;
use turnhouse_protocol::{
    Method,
    extension::{AskUser, ReplaceTools},
};
use turnhouse_rpc::{Inbox, Incoming, RemoteError, RequestId};

use super::{
    nested::ParentCalls,
    params::{invalid, parse, require},
    storage::StorageService,
};
use crate::{
    extension::{connection::Connection, registration::Registration},
    launch::handshake,
    sign_in::SignIn,
};

/// The bridge's request for a server's access token. It is no part of the public protocol.
const ACCESS_TOKEN: &str = "mcp.token";

/// The task that serves one process's requests.
pub(crate) struct InboxServer {
    pub(crate) connection: Arc<Connection>,
    pub(crate) parents: Arc<ParentCalls>,
    /// Set when the handshake is over. The sidecar may send requests before that.
    pub(crate) registration: Arc<SetOnce<Arc<Registration>>>,
    pub(crate) grant: Option<Grant>,
    /// The addresses of its MCP servers.
    pub(crate) urls: Vec<String>,
}

impl InboxServer {
    /// Serves one request at a time, so a sidecar that floods the host delays only itself.
    pub(crate) async fn run(self, mut inbox: Inbox) {
        let extension = &self.connection.extension;
        let mut services = StorageService::new(extension, self.grant.as_ref());
        while let Some(incoming) = inbox.recv().await {
            match incoming {
                Incoming::Request { id, method, params } => {
                    self.serve(&mut services, &id, &method, &params).await;
                }
                Incoming::Notification { .. } => {}
                Incoming::Stray(text) => extension.log.stray(&text),
            }
        }
    }

    async fn serve(
        &self,
        services: &mut StorageService,
        id: &RequestId,
        method: &str,
        params: &RawValue,
    ) {
        let answer = if method == ReplaceTools::NAME {
            self.replace_tools(params).await
        } else if method == ACCESS_TOKEN {
            self.access_token(params).await
        } else if method.starts_with("tools.") || method == AskUser::NAME {
            match self.parents.forward(id, method, params) {
                // The turn answers it, through its `Responder`.
                Ok(()) => return,
                Err(error) => Err(error),
            }
        } else {
            services.answer(method, params).await
        };
        self.connection.respond(id, answer).await;
    }

    async fn access_token(&self, params: &RawValue) -> Result<Value, RemoteError> {
        #[derive(Deserialize)]
        struct Wanted {
            url: String,
            /// The token that the server has just refused.
            rejected: Option<String>,
        }
        let Wanted { url, rejected } = parse(params)?;
        require(self.urls.contains(&url), "that is not one of this extension's servers")?;
        let extension = &self.connection.extension;
        let context = &extension.context;
        let sign_in = SignIn {
            home: &context.home,
            gate: &context.gate,
            id: &extension.id,
            url: &url,
            named: self
                .grant
                .as_ref()
                .map(|it| it.access.sandbox.network.clone())
                .unwrap_or_default(),
        };
        let _one_at_a_time = extension.refreshing.lock().await;
        let token = sign_in.access_token(rejected.as_deref()).await.unwrap_or_else(|error| {
            extension.log.note(format_args!("{error}: {}", error.detail().unwrap_or_default()));
            None
        });
        token.iter().for_each(|token| extension.log.add_secret(token));
        Ok(json!(token))
    }

    async fn replace_tools(&self, params: &RawValue) -> Result<Value, RemoteError> {
        let registration = tokio::select! {
            registration = self.registration.wait() => registration,
            closed = self.connection.peer.closed() => {
                return Err(RemoteError::new(RemoteError::SERVER_ERROR, closed));
            }
        };
        let ReplaceTools { tools, .. } = parse(params)?;
        handshake::check_tools(&tools, self.grant.as_ref())
            .map_err(|fault| invalid(format!("the sidecar {fault}")))?;
        registration.tools.store(tools.into());
        Ok(Value::Null)
    }
}
