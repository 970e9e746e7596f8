//! Calls to a provider. Each takes a permit, which only the gate can make.

use std::sync::Arc;

use tokio::time::timeout;
use turnhouse_gate::{CallPermit, ListPermit};
use turnhouse_protocol::{
    BlockKind, Method, ModelId,
    extension::{
        Endpoint, ListModels, ListedModels, ModelCapabilities, ModelSpec, PROVIDER_COMPLETE,
        ProviderRequest, ProviderSpec, Reply,
    },
};

use crate::{
    Delta, Fault, Host, HostError, StreamLimits,
    manifest::REGISTER_PROVIDERS,
    reply::read_reply,
    request::{self, Slot},
    sidecar::Sidecar,
    stream::Stream,
};

/// A model that exists, in a sidecar that is running.
pub struct Route {
    sidecar: Arc<Sidecar>,
    pub capabilities: ModelCapabilities,
}

/// Room in a sidecar for one provider call.
pub struct ProviderSlot(Slot);

impl Host {
    pub async fn route(&self, model: &ModelId) -> Result<Route, HostError> {
        let sidecar = self.sidecar(model.plugin(), Some(model.provider())).await?;
        let providers = &sidecar.capabilities.providers;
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

    pub async fn reserve(&self, route: &Route) -> Result<ProviderSlot, HostError> {
        self.slot(&route.sidecar).await.map(ProviderSlot)
    }

    /// The plugins that may have providers.
    pub fn provider_plugins(&self) -> Result<Vec<String>, HostError> {
        let bundled = self.context.settings.bundled.iter().map(ToString::to_string);
        Ok(bundled.chain(self.granted(REGISTER_PROVIDERS)?).collect())
    }

    pub async fn providers(&self, plugin: &str) -> Result<Vec<ProviderSpec>, HostError> {
        Ok(self.sidecar(plugin, None).await?.capabilities.providers.clone())
    }

    /// The models that a provider declared, and those that it lists when asked.
    pub async fn models(
        &self,
        plugin: &str,
        provider: &ProviderSpec,
        endpoint: Option<Endpoint>,
    ) -> Result<Vec<ModelSpec>, HostError> {
        let sidecar = self.sidecar(plugin, Some(&provider.id)).await?;
        let mut models = provider.models.clone();
        if provider.dynamic_models {
            let mut params = ListModels::default();
            (params.provider_id, params.endpoint) = (provider.id.clone(), endpoint);
            let listing = async {
                let slot = self.slot(&sidecar).await?;
                list_models(
                    slot,
                    self.context.gate.admit_listing(plugin, &provider.id).await?,
                    &params,
                )
                .await
            };
            let patience = self.context.settings.handshake;
            let listed = timeout(patience, listing).await;
            let listed = listed
                .map_err(|_| HostError::sidecar(plugin, Fault::SilentListing(patience), None))?;
            let mut listed =
                listed.map_err(|error| error.without_secret(key_of(&params.endpoint)))?;
            listed
                .retain(|listed| !provider.models.iter().any(|declared| declared.id == listed.id));
            models.extend(listed);
        }
        Ok(models)
    }
}

async fn list_models(
    slot: Slot,
    _: ListPermit,
    params: &ListModels,
) -> Result<Vec<ModelSpec>, HostError> {
    let id = slot.sidecar_id().to_owned();
    let result = slot.call(ListModels::NAME, params, None).await?;
    request::parse(&id, &result).map(|listed: ListedModels| listed.models)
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
        let call = permit.call();
        request.provider_id.clone_from(&call.provider_id);
        request.model_id.clone_from(&call.model_id);
        request.model = format!("{}:{}:{}", call.plugin_id, call.provider_id, call.model_id);
        let method = if call.streamed { ProviderRequest::NAME } else { PROVIDER_COMPLETE };

        let id = self.0.sidecar_id().to_owned();
        let stream = Arc::new(Stream::new(limits));
        let result = tokio::select! {
            biased;
            fault = stream.broken_limit() => Err(HostError::sidecar(&id, fault, None)),
            result = self.0.call(method, &request, Some(stream.clone().listener(show))) => result,
        };
        if let Some(first) = stream.first_event() {
            permit.saw_first_event(first.into_std());
        }
        match result.and_then(|result| read_reply(&id, &result, limits.max_bytes)) {
            Ok(reply) => {
                let calls = reply
                    .content
                    .iter()
                    .filter(|block| matches!(block.kind, BlockKind::ToolUse(_)));
                permit.succeed(calls.count(), reply.usage).await;
                Ok(reply)
            }
            Err(error) => {
                permit.fail(error.code()).await;
                Err(error.without_secret(key_of(&request.endpoint)))
            }
        }
    }
}

fn key_of(endpoint: &Option<Endpoint>) -> Option<&str> {
    endpoint.as_ref()?.api_key.as_deref()
}
