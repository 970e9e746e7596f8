//! A sidecar's own requests to the host.

use turnhouse_protocol::{
    Method,
    extension::{ReplaceTools, ToolSpec},
};
use turnhouse_rpc::Peer;

use crate::Error;

/// Changes what a running sidecar offers, and reaches what the host keeps for it.
#[derive(Clone)]
pub struct Registry(pub(crate) Peer);

impl Registry {
    /// Replaces all of the sidecar's tools, from the next round on. The host answers only after
    /// `initialize`, so do not wait for this in `prepare`.
    pub async fn replace_tools(&self, tools: Vec<ToolSpec>) -> Result<(), Error> {
        self.request(&ReplaceTools::new(tools)).await
    }

    /// Makes a `memory.*` or `config.*` request, such as
    /// [`AppendNote`](turnhouse_protocol::extension::AppendNote).
    pub async fn request<M: Method>(&self, params: &M) -> Result<M::Output, Error> {
        self.0.call(M::NAME, params).await.map_err(Error::new)
    }
}
