//! Calls to a provider. Each takes a permit, which only the gate can make.

use std::sync::Arc;

use tokio::time::timeout;
use turnhouse_gate::CallPermit;
use turnhouse_protocol::{
    BlockKind, Method, ModelId,
    extension::{
        Endpoint, ListModels, ListedModels, ModelCapabilities, ModelSpec, PROVIDER_COMPLETE,
        ProviderRequest, ProviderSpec, Reply,
    },
};

use crate::{
    Delta, Fault, Host, HostError, Scope, StreamLimits,
    manifest::{Protocol, permission::REGISTER_PROVIDERS},
    process::Process,
    reply::read_reply,
    request::Slot,
    stream::Stream,
    supervisor::Sidecar,
    v1,
};

/// A model that exists, in a sidecar that is running.
pub struct Route {
    sidecar: Sidecar,
    capabilities: ModelCapabilities,
}

impl Route {
    pub fn takes_tools(&self) -> bool {
        self.capabilities.tool_use
    }

    pub fn takes_images(&self) -> bool {
        self.sidecar.process.protocol == Protocol::V2
    }

    /// A version 1 model expects `provider.complete` whenever it is offered tools.
    pub fn streams(&self, with_tools: bool) -> bool {
        self.capabilities.streaming
            && !(with_tools && self.sidecar.process.protocol == Protocol::V1)
    }
}

/// Room in a sidecar for one provider call.
pub struct ProviderSlot(Slot);

impl Host {
    pub async fn route(&self, model: &ModelId, scope: Scope<'_>) -> Result<Route, HostError> {
        let sidecar = self.sidecar(model.plugin(), Some(model.provider()), scope).await?;
        let providers = &sidecar.catalogue.capabilities.providers;
        let Some(provider) = providers.iter().find(|provider| provider.id == model.provider())
        else {
            return Err(HostError::NoProvider {
                plugin: model.plugin().into(),
                provider: model.provider().into(),
            });
        };
        let capabilities = match provider.models.iter().find(|spec| spec.id == model.model()) {
            Some(spec) => spec.capabilities,
            None if provider.dynamic_models => ModelSpec::new(model.model()).capabilities,
            None => return Err(HostError::NoModel(model.to_string())),
        };
        Ok(Route { sidecar, capabilities })
    }

    /// None if the sidecar was replaced meanwhile. Its successor may differ, so route again.
    pub async fn reserve(&self, route: &Route) -> Option<ProviderSlot> {
        Slot::wait(&route.sidecar.process).await.map(ProviderSlot)
    }

    /// The plugins that may have providers.
    pub fn provider_plugins(&self) -> Result<Vec<String>, HostError> {
        let bundled = self.context.settings.bundled.iter().map(ToString::to_string);
        Ok(bundled
            .chain(self.granted(|grant| grant.access.permissions.contains(REGISTER_PROVIDERS))?)
            .collect())
    }

    pub async fn providers(&self, plugin: &str) -> Result<Vec<ProviderSpec>, HostError> {
        let catalogue = self.trusted(plugin, None, Scope::NONE)?.catalogue(Scope::NONE).await?;
        Ok(catalogue.capabilities.providers.clone())
    }

    /// The models that a provider declared, and those that it lists when asked.
    pub async fn models(
        &self,
        plugin: &str,
        provider: &ProviderSpec,
        endpoint: Option<Endpoint>,
    ) -> Result<Vec<ModelSpec>, HostError> {
        let gate = &self.context.gate;
        gate.check(plugin, Some(&provider.id))?;
        let mut models = provider.models.clone();
        if provider.dynamic_models {
            let sidecar = self.sidecar(plugin, Some(&provider.id), Scope::NONE).await?;
            let process = sidecar.process.clone();
            hide_secrets(&process, endpoint.as_ref());
            let mut params = ListModels::default();
            (params.provider_id, params.endpoint) = (provider.id.clone(), endpoint);
            let listing = async {
                let (slot, _) = self.slot(sidecar, Scope::NONE).await?;
                let permit = gate.admit_listing(plugin, &provider.id).await?;
                slot.ask::<ListedModels>(permit, ListModels::NAME, &params, None).await
            };
            let patience = self.context.settings.timing.handshake;
            let listed = timeout(patience, listing)
                .await
                .map_err(|_| process.extension.fault(Fault::Slow(patience), None))??;
            models.extend(
                listed.models.into_iter().filter(|listed| {
                    !provider.models.iter().any(|declared| declared.id == listed.id)
                }),
            );
        }
        Ok(models)
    }
}

impl ProviderSlot {
    /// Makes the call that the permit names, and records its outcome. `show` must not wait.
    /// Dropping the future cancels the call, and `show` is not called again.
    pub async fn call(
        self,
        mut permit: CallPermit,
        mut request: ProviderRequest,
        limits: StreamLimits,
        show: impl FnMut(Delta) + Send + 'static,
    ) -> Result<Reply, HostError> {
        let process = self.0.process.clone();
        let call = permit.call();
        request.provider_id.clone_from(&call.provider_id);
        request.model_id.clone_from(&call.model_id);
        request.model = format!("{}:{}:{}", call.plugin_id, call.provider_id, call.model_id);
        let method = if call.streamed { ProviderRequest::NAME } else { PROVIDER_COMPLETE };
        if process.protocol == Protocol::V1 {
            v1::simplify(&mut request);
        }
        hide_secrets(&process, request.endpoint.as_ref());

        let stream = Arc::new(Stream::new(limits));
        let result = tokio::select! {
            biased;
            fault = stream.broken_limit() => Err(process.extension.fault(fault, None)),
            result = self.0.call(method, &request, Some(stream.clone().listener(show))) => result,
        };
        if let Some(first) = stream.first_event() {
            permit.saw_first_event(first.into_std());
        }
        let reply = result.and_then(|result| read_reply(&process, &result, limits.max_bytes));
        match &reply {
            Ok(reply) => {
                let calls = reply
                    .content
                    .iter()
                    .filter(|block| matches!(block.kind, BlockKind::ToolUse(_)));
                permit.succeed(calls.count(), reply.usage).await;
            }
            Err(error) => permit.fail(error.code()).await,
        }
        reply
    }
}

fn hide_secrets(process: &Process, endpoint: Option<&Endpoint>) {
    let Some(Endpoint { api_key, proxy, base_url, .. }) = endpoint else { return };
    let logins = proxy
        .iter()
        .chain([base_url])
        .filter_map(|url| url.rsplit_once('@')?.0.rsplit("://").next());
    logins.chain(api_key.as_deref()).for_each(|secret| process.extension.logbook.hide(secret));
}
