//! Where models come from. In the daemon that is the host's sidecars; a test scripts its own.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use turnhouse_catalogue::Pricing;
use turnhouse_gate::{CallPermit, Refusal};
use turnhouse_host::{Answer, Delta, Host, HostError, Scope, ShownTools, StreamLimits};
use turnhouse_protocol::{
    WireApi,
    extension::{ModelSpec, ProviderRequest},
};

use crate::spec::Model;

pub trait Providers: Send + Sync {
    /// Finds the model, and starts what serves it.
    fn route<'a>(
        &'a self,
        model: &'a Model,
        scope: Scope<'a>,
    ) -> BoxFuture<'a, Result<Route, HostError>>;
}

/// A model that has been found.
pub struct Route {
    pub spec: ModelSpec,
    pub pricing: Pricing,
    /// With none, its provider knows nothing of controls.
    pub wire_apis: Vec<WireApi>,
    pub provider: Box<dyn Provider>,
}

impl Route {
    pub(crate) fn takes_tools(&self) -> bool {
        self.spec.capabilities.tool_use
    }

    /// A model is taken to see images unless it is known not to.
    pub(crate) fn takes_images(&self) -> bool {
        self.spec.capabilities.images != Some(false)
    }

    pub(crate) fn takes_pdfs(&self) -> bool {
        self.spec.capabilities.pdfs
    }

    pub(crate) fn context_window(&self) -> Option<u64> {
        self.spec.context_window.filter(|window| *window > 0)
    }
}

/// What serves one model.
pub trait Provider: Send + Sync {
    fn streams(&self, with_tools: bool) -> bool;

    /// Waits for room, then for `call.permit`, and sends at once, so that no permit goes stale in a
    /// queue. None if the provider was replaced first, and the model has to be found again.
    fn call<'a>(
        &'a self,
        call: ProviderCall<'a>,
    ) -> BoxFuture<'a, Result<Option<Answer>, HostError>>;
}

pub struct ProviderCall<'a> {
    /// Passes the gate when it is awaited.
    pub permit: BoxFuture<'a, Result<CallPermit, Refusal>>,
    /// Without its tools.
    pub request: Box<ProviderRequest>,
    pub tools: &'a ShownTools,
    pub limits: StreamLimits,
    pub scope: Scope<'a>,
    /// Is given each piece of the reply as it comes. It must not wait.
    pub show: Box<dyn FnMut(Delta) + Send>,
}

impl Providers for Arc<Host> {
    fn route<'a>(
        &'a self,
        model: &'a Model,
        scope: Scope<'a>,
    ) -> BoxFuture<'a, Result<Route, HostError>> {
        Box::pin(async move {
            let Model { id, destination, configured, .. } = model;
            let mut route = Host::route(self, id, destination, configured, scope).await?;
            let mut spec = route.spec.clone();
            // An older protocol may carry less than the model takes.
            spec.capabilities.images = Some(route.takes_images());
            spec.capabilities.pdfs = route.takes_pdfs();
            let pricing = route.figures.pricing.clone();
            let wire_apis = std::mem::take(&mut route.wire_apis);
            Ok(Route {
                spec,
                pricing,
                wire_apis,
                provider: Box::new(Sidecar { host: self.clone(), route }),
            })
        })
    }
}

struct Sidecar {
    host: Arc<Host>,
    route: turnhouse_host::SidecarRoute,
}

impl Provider for Sidecar {
    fn streams(&self, with_tools: bool) -> bool {
        self.route.streams(with_tools)
    }

    fn call<'a>(
        &'a self,
        call: ProviderCall<'a>,
    ) -> BoxFuture<'a, Result<Option<Answer>, HostError>> {
        let ProviderCall { permit, request, tools, limits, scope, show } = call;
        Box::pin(async move {
            let Some(slot) = Box::pin(self.host.reserve(&self.route, scope)).await? else {
                return Ok(None);
            };
            let permit = permit.await?;
            Box::pin(slot.call(permit, (request, tools), limits, show)).await.map(Some)
        })
    }
}
