//! The JSON-RPC link to one process.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Value, value::RawValue};
use tokio::time::timeout;
use turnhouse_rpc::{CallError, Peer, RemoteError, RequestId};

use super::Extension;
use crate::{
    error::{Fault, HostError},
    synaps::Protocol,
};

/// The peer on a process's stdio, and who is at the other end. Both the host's calls and the
/// sidecar's own requests use it.
pub(crate) struct Connection {
    pub(crate) extension: Arc<Extension>,
    pub(crate) protocol: Protocol,
    pub(crate) pid: u32,
    pub(crate) peer: Peer,
}

impl Connection {
    /// Notes an event of this process in the daemon's log and in the extension's.
    pub(crate) fn note(&self, what: &str) {
        tracing::info!(sidecar = self.extension.id, pid = self.pid, "{what}");
        self.extension.log.note(format_args!("process {} {what}", self.pid));
    }

    /// Parses the result of a call to the sidecar.
    pub(crate) fn parse<T: DeserializeOwned>(&self, result: &RawValue) -> Result<T, HostError> {
        serde_json::from_str(result.get()).map_err(|error| self.wrong_shape(&error))
    }

    pub(crate) fn wrong_shape(&self, error: &serde_json::Error) -> HostError {
        self.extension.fault(Fault::BadReply("has the wrong shape"), Some(error.to_string()))
    }

    /// Answers a request from the sidecar. Closes the connection if it does not read the answer.
    pub(crate) async fn respond(&self, id: &RequestId, answer: Result<Value, RemoteError>) {
        let sent = async {
            if let Err(error @ CallError::TooLarge(_)) = self.peer.respond(id, answer).await {
                let error = RemoteError::new(RemoteError::SERVER_ERROR, error);
                let _ = self.peer.respond::<()>(id, Err(error)).await;
            }
        };
        let time_limit = self.extension.context.settings.load().timing.handshake;
        if timeout(time_limit, sent).await.is_err() {
            self.note("sends requests and does not read the answers");
            self.peer.close();
        }
    }
}
