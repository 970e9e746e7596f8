//! Changing a sidecar's tools while it runs.

use turnhouse_protocol::{
    Method,
    extension::{ReplaceTools, ToolSpec},
};
use turnhouse_rpc::Peer;

use crate::Error;

/// Changes what a running sidecar offers.
#[derive(Clone)]
pub struct Registry(pub(crate) Peer);

impl Registry {
    /// Replaces all of the sidecar's tools, from the next round on. The host answers only after
    /// `initialize`, so do not wait for this in `prepare`.
    pub async fn replace_tools(&self, tools: Vec<ToolSpec>) -> Result<(), Error> {
        self.0.call(ReplaceTools::NAME, &ReplaceTools::new(tools)).await.map_err(Error::new)
    }
}
