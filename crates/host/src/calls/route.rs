//! A model that is ready to be called.

use turnhouse_catalogue::Figures;
use turnhouse_protocol::{
    ModelId, WireApi,
    extension::{Endpoint, ModelSpec},
};

use crate::{supervisor::process::Sidecar, synaps::Protocol};

/// A model that exists, with the running process that serves it and its resolved endpoint.
pub struct SidecarRoute {
    pub spec: ModelSpec,
    pub figures: Figures,
    pub wire_apis: Vec<WireApi>,
    pub(super) model: ModelId,
    pub(super) sidecar: Sidecar,
    pub(super) endpoint: Option<Endpoint>,
}

impl SidecarRoute {
    pub fn takes_images(&self) -> bool {
        self.sidecar.process.protocol() == Protocol::V2
            && self.spec.capabilities.images != Some(false)
    }

    pub fn takes_pdfs(&self) -> bool {
        self.sidecar.process.protocol() == Protocol::V2 && self.spec.capabilities.pdfs
    }

    /// Whether a call is streamed. A version 1 model expects `provider.complete` whenever it is
    /// offered tools.
    pub fn streams(&self, with_tools: bool) -> bool {
        self.spec.capabilities.streaming
            && !(with_tools && self.sidecar.process.protocol() == Protocol::V1)
    }
}
