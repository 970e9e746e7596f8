//! What a request can send before its result. Sending waits while the host is behind.

use turnhouse_protocol::{
    Method,
    extension::{STREAM_EVENT, StreamEvent, TOOL_PROGRESS, ToolProgress},
};
use turnhouse_rpc::Peer;

use crate::Error;

/// Shows a model's reply as it is written. For a model that does not stream, it does nothing.
pub struct Stream {
    pub(crate) peer: Peer,
    /// The request that the events belong to. `None` if the host asked for no stream.
    pub(crate) request_id: Option<u64>,
}

impl Stream {
    /// Shows the next piece of the reply's text.
    pub async fn text(&self, delta: &str) {
        self.send(|id| StreamEvent::text(id, delta)).await;
    }

    /// Shows the next piece of the model's reasoning.
    pub async fn thinking(&self, delta: &str) {
        self.send(|id| StreamEvent::thinking(id, delta)).await;
    }

    /// Relays one of the server's own events, as JSON, for a request whose `original` was sent.
    pub async fn raw(&self, event: &str) {
        self.send(|id| StreamEvent::raw(id, event)).await;
    }

    /// Shows how far a task before the reply has come, such as a download, in bytes.
    pub async fn progress(&self, task: &str, done: u64, total: u64) {
        self.send(|id| StreamEvent::progress(id, task, done, total)).await;
    }

    /// Says that the model is getting on with something that is not shown, such as a tool call.
    /// Each counts toward the reply's size, so send about one a second.
    pub async fn working(&self) {
        self.send(StreamEvent::working).await;
    }

    async fn send(&self, event: impl FnOnce(u64) -> StreamEvent) {
        if let Some(id) = self.request_id {
            // If the host is gone, the server is about to end this request.
            let _ = self.peer.notify(STREAM_EVENT, &event(id)).await;
        }
    }
}

/// A running tool's link to the host.
pub struct Progress {
    pub(crate) peer: Peer,
    pub(crate) request_id: u64,
}

impl Progress {
    /// Tells the user how the tool is getting on.
    pub async fn report(&self, message: &str) {
        let _ = self.peer.notify(TOOL_PROGRESS, &ToolProgress::new(self.request_id, message)).await;
    }

    /// Makes a `tools.*` request, such as [`StartTool`](turnhouse_protocol::extension::StartTool).
    /// The manifest needs the permission `tools.invoke`.
    pub async fn request<M: Method>(&self, params: &M) -> Result<M::Output, Error> {
        #[derive(serde::Serialize)]
        struct Addressed<'a, M> {
            request_id: u64,
            #[serde(flatten)]
            params: &'a M,
        }
        let addressed = Addressed { request_id: self.request_id, params };
        self.peer.call(M::NAME, &addressed).await.map_err(Error::new)
    }
}
