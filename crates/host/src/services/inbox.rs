//! Reading a process's requests, and sending each where it belongs.

use std::sync::Arc;

use serde_json::{Value, value::RawValue};
use tokio::time::timeout;
use turnhouse_protocol::{Method, extension::ReplaceTools};
use turnhouse_rpc::{CallError, Inbox, Incoming, RemoteError, RequestId};

use super::Services;
use crate::{handshake, process::Process};

impl Process {
    /// One request at a time, so a sidecar that floods the host only ever waits for itself.
    pub(crate) async fn serve(self: Arc<Self>, mut inbox: Inbox) {
        let mut services = Services::new(&self.extension, self.grant.as_ref());
        while let Some(incoming) = inbox.recv().await {
            match incoming {
                Incoming::Request { id, method, params } if method == ReplaceTools::NAME => {
                    self.respond(&id, self.replace_tools(&params).await).await;
                }
                Incoming::Request { id, method, params } if method.starts_with("tools.") => {
                    if let Err(refusal) = self.pass_to_parent(&id, &method, &params) {
                        self.respond(&id, Err(refusal)).await;
                    }
                }
                Incoming::Request { id, method, params } => {
                    self.respond(&id, services.answer(&method, &params).await).await;
                }
                Incoming::Notification { .. } => {}
                Incoming::Stray(text) => self.extension.logbook.stray(&text),
            }
        }
    }

    async fn replace_tools(&self, params: &RawValue) -> Result<Value, RemoteError> {
        let catalogue = tokio::select! {
            catalogue = self.catalogue.wait() => catalogue,
            closed = self.peer.closed() => return Err(RemoteError::new(RemoteError::SERVER_ERROR, closed)),
        };
        let invalid = |why: String| RemoteError::new(RemoteError::INVALID_PARAMS, why);
        let ReplaceTools { tools, .. } =
            serde_json::from_str(params.get()).map_err(|error| invalid(error.to_string()))?;
        handshake::check_tools(&tools, self.grant.as_ref())
            .map_err(|fault| invalid(format!("the sidecar {fault}")))?;
        catalogue.tools.store(tools.into());
        Ok(Value::Null)
    }

    pub(crate) async fn respond(&self, id: &RequestId, answer: Result<Value, RemoteError>) {
        let sent = async {
            if let Err(error @ CallError::TooLarge(_)) = self.peer.respond(id, answer).await {
                let error = RemoteError::new(RemoteError::SERVER_ERROR, error);
                let _ = self.peer.respond::<()>(id, Err(error)).await;
            }
        };
        if timeout(self.extension.context.settings.load().timing.handshake, sent).await.is_err() {
            self.note("sends requests and does not read the answers");
            self.peer.close();
        }
    }
}
