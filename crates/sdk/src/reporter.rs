//! What a request can send before its result. Sending waits while the host is behind.

use turnhouse_protocol::{
    Method,
    extension::{STREAM_EVENT, StreamEvent, TOOL_PROGRESS, ToolProgress},
};
use turnhouse_rpc::Peer;

use crate::Error;

/// Shows a model's reply as it is written. For a model that does not stream, it does nothing.
pub struct Stream(pub(crate) Option<(Peer, u64)>);

impl Stream {
    pub async fn text(&self, delta: &str) {
        self.send(|id| StreamEvent::text(id, delta)).await;
    }

    pub async fn thinking(&self, delta: &str) {
        self.send(|id| StreamEvent::thinking(id, delta)).await;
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
        if let Some((peer, id)) = &self.0 {
            // If the host is gone, the server is about to end this request.
            let _ = peer.notify(STREAM_EVENT, &event(*id)).await;
        }
    }
}

/// A running tool's link to the host.
pub struct Progress(pub(crate) Peer, pub(crate) u64);

impl Progress {
    /// Tells the user how the tool is getting on.
    pub async fn report(&self, message: &str) {
        let _ = self.0.notify(TOOL_PROGRESS, &ToolProgress::new(self.1, message)).await;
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
        self.0.call(M::NAME, &Addressed { request_id: self.1, params }).await.map_err(Error::new)
    }
}
