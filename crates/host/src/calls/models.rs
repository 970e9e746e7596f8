//! Which models there are, and what each can do.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout};
use turnhouse_catalogue::Configured;
use turnhouse_gate::{Action, Gate, policy::enforce};
use turnhouse_protocol::{
    Method, ModelId,
    extension::{Endpoint, ErrorKind, ListModels, ListedModels, ModelSpec, ProviderSpec},
};

use super::{
    cache::TtlCache,
    destination::{Destination, EndpointResolver, address},
    route::SidecarRoute,
    slot::Slot,
};
use crate::{
    discovery::{Discovery, permission::REGISTER_PROVIDERS},
    egress::withhold_key,
    error::{Fault, HostError},
    extension::log::ExtensionLog,
    secrets,
    settings::LiveSettings,
    supervisor::{process::Sidecar, registry::Registry, scope::Scope},
};

/// How long a provider's description of a model is reused.
const SPEC_TTL: Duration = Duration::from_secs(300);
/// How long to go without asking again about a model that the provider did not describe.
const UNKNOWN_SPEC_TTL: Duration = Duration::from_secs(60);
/// A failure that comes this fast is not cached, since asking again costs little.
const QUICK_FAILURE: Duration = Duration::from_secs(1);

/// Lists providers and models, and finds the [`SidecarRoute`] to one. It caches what providers say of the
/// models that they did not declare in their handshake.
pub(crate) struct Models {
    registry: Arc<Registry>,
    discovery: Discovery,
    gate: Arc<Gate>,
    settings: LiveSettings,
    resolver: Arc<EndpointResolver>,
    specs: TtlCache<ModelSpec>,
}

impl Models {
    pub(crate) fn new(
        registry: Arc<Registry>,
        discovery: Discovery,
        gate: Arc<Gate>,
        settings: LiveSettings,
        resolver: Arc<EndpointResolver>,
    ) -> Self {
        Self { registry, discovery, gate, settings, resolver, specs: TtlCache::default() }
    }

    pub(crate) fn forget_specs(&self) {
        self.specs.clear();
    }

    pub(crate) async fn route(
        &self,
        model: &ModelId,
        destination: &Destination,
        configured: &Configured,
        scope: Scope<'_>,
    ) -> Result<SidecarRoute, HostError> {
        let base_url = destination.base_url();
        if let Some(url) = base_url {
            turnhouse_catalogue::preload(url);
        }
        let scope = Scope { folder: destination.folder.as_ref(), ..scope };
        self.check_names_a_plugin(model)?;
        if self.discovery.exists(model.plugin()) {
            self.gate.check_model(model, destination.address())?;
        }
        let sidecar = self.registry.sidecar(model.plugin(), Some(model.provider()), scope).await?;
        let providers = &sidecar.registration.providers;
        let Some(provider) = providers.iter().find(|provider| provider.id == model.provider())
        else {
            return Err(HostError::NoProvider {
                plugin: model.plugin().into(),
                provider: model.provider().into(),
            });
        };
        let mut params = self.listing_params(&sidecar, &provider.id, destination).await?;
        params.model_id = Some(model.model().to_owned());
        let mut spec = match provider.models.iter().find(|spec| spec.id == model.model()) {
            Some(spec) => spec.clone(),
            None if provider.dynamic_models => {
                self.dynamic_spec(&sidecar, model, &params, scope).await?
            }
            None => return Err(HostError::NoModel(model.to_string())),
        };
        let figures = turnhouse_catalogue::complete(&mut spec, configured, base_url).await;
        let wire_apis = provider.wire_apis.clone();
        Ok(SidecarRoute {
            spec,
            figures,
            wire_apis,
            model: model.clone(),
            sidecar,
            endpoint: params.endpoint,
        })
    }

    /// The plugins that may have providers.
    pub(crate) fn provider_plugins(&self) -> Result<Vec<String>, HostError> {
        let granted =
            self.registry.granted(|grant| grant.access.permissions.contains(REGISTER_PROVIDERS))?;
        Ok(self.discovery.bundled().chain(granted).collect())
    }

    pub(crate) async fn providers(
        &self,
        plugin: &str,
        scope: Scope<'_>,
    ) -> Result<Vec<ProviderSpec>, HostError> {
        let registration = self.registry.trusted(plugin, None, scope)?.registration(scope).await?;
        Ok(registration.providers.clone())
    }

    /// The models that a provider declared, and those that it lists when asked.
    pub(crate) async fn models(
        &self,
        plugin: &str,
        provider: &ProviderSpec,
        destination: &Destination,
        scope: Scope<'_>,
    ) -> Result<Vec<ModelSpec>, HostError> {
        self.gate.check_listing(plugin, &provider.id, destination.address())?;
        let mut models = provider.models.clone();
        if provider.dynamic_models {
            let scope = Scope { folder: destination.folder.as_ref(), ..scope };
            let sidecar = self.registry.sidecar(plugin, Some(&provider.id), scope).await?;
            let params = self.listing_params(&sidecar, &provider.id, destination).await?;
            let mut listed = self.list(&sidecar, &params, scope).await?;
            listed.retain(|listed| !models.iter().any(|declared| declared.id == listed.id));
            models.extend(listed);
        }
        let policy = self.gate.policy()?;
        models.retain(|spec| {
            enforce(policy.on_model(&format!("{plugin}:{}:{}", provider.id, spec.id))).is_ok()
        });
        Ok(models)
    }

    /// Catches an unknown alias, and a model id that starts with an endpoint's name in place of its
    /// plugin's.
    fn check_names_a_plugin(&self, model: &ModelId) -> Result<(), HostError> {
        if let Some(name) = model.alias() {
            return Err(HostError::NoAlias(name.to_owned()));
        } else if self.discovery.exists(model.plugin()) {
            return Ok(());
        }
        for (plugin, settings) in &self.settings.load().plugins {
            if settings.endpoints.iter().any(|name| name == model.plugin()) {
                return Err(HostError::NoPlugin {
                    plugin: plugin.clone(),
                    model: model.to_string(),
                });
            }
        }
        Ok(())
    }

    /// Resolves the endpoint, and has its secrets redacted from whatever the sidecar writes.
    async fn listing_params(
        &self,
        Sidecar { process, .. }: &Sidecar,
        provider: &str,
        destination: &Destination,
    ) -> Result<ListModels, HostError> {
        let mut params = ListModels::default();
        params.provider_id = provider.to_owned();
        params.endpoint = self.resolver.resolve(destination).await.map_err(|source| {
            HostError::Destination { id: format!("{}:{provider}", process.extension().id), source }
        })?;
        if let Some(endpoint) = &params.endpoint {
            add_secrets(&process.extension().log, endpoint, &destination.secrets);
        }
        Ok(params)
    }

    /// Asks the provider about a model that it did not declare. One that it cannot describe gets a
    /// default spec, since the provider may still be able to run it.
    async fn dynamic_spec(
        &self,
        sidecar: &Sidecar,
        model: &ModelId,
        params: &ListModels,
        scope: Scope<'_>,
    ) -> Result<ModelSpec, HostError> {
        let find = async {
            let began = Instant::now();
            let listed = match self.list(sidecar, params, scope).await {
                Err(error @ (HostError::Refused(_) | HostError::Stopping)) => return Err(error),
                // The server may only be starting, so ask again next time.
                Err(error) if is_down(&error) && began.elapsed() < QUICK_FAILURE => {
                    return Ok((ModelSpec::new(model.model()), Duration::ZERO));
                }
                listed => listed.unwrap_or_default(),
            };
            Ok(match listed.into_iter().find(|spec| spec.id == model.model()) {
                Some(spec) if spec.provisional => (spec, Duration::ZERO),
                Some(spec) => (spec, SPEC_TTL),
                None => (ModelSpec::new(model.model()), UNKNOWN_SPEC_TTL),
            })
        };
        let server = params
            .endpoint
            .as_ref()
            .map(|server| (&server.base_url, &server.api_key, &server.headers, &server.options));
        self.specs.get_or_compute((model, server, sidecar.process.connection.pid), find).await
    }

    async fn list(
        &self,
        sidecar: &Sidecar,
        params: &ListModels,
        scope: Scope<'_>,
    ) -> Result<Vec<ModelSpec>, HostError> {
        let extension = sidecar.process.extension();
        let listing = async {
            let (slot, _) = Slot::acquire_or_follow(&self.registry, sidecar.clone(), scope).await?;
            let address = address(params.endpoint.as_ref());
            let permit =
                self.gate.admit_listing(&extension.id, &params.provider_id, address).await?;
            let action = Action::Listing { provider: params.provider_id.clone() };
            let mut params = params.clone();
            let grant = slot.process.grant.as_ref();
            let _lease =
                withhold_key(extension, grant, &params.provider_id, &mut params.endpoint).await?;
            slot.request::<ListedModels>(permit, action, ListModels::NAME, &params, None).await
        };
        let time_limit = self.settings.load().timing.handshake;
        let listed = timeout(time_limit, listing).await;
        Ok(listed.map_err(|_| extension.fault(Fault::Slow(time_limit), None))??.models)
    }
}

fn is_down(error: &HostError) -> bool {
    let kind = error.reported().map(|data| data.kind);
    matches!(kind, Some(ErrorKind::Unavailable | ErrorKind::Overloaded))
}

fn add_secrets(log: &ExtensionLog, endpoint: &Endpoint, from_variables: &[String]) {
    let Endpoint { api_key, headers, proxy, base_url, .. } = endpoint;
    let urls = proxy.iter().chain([base_url]);
    let in_urls = urls.flat_map(|url| secrets::in_urls(url).map(|place| &url[place]));
    let header_values = from_variables.iter().chain(headers.values());
    let in_headers = header_values.flat_map(|value| secrets::in_header(value));
    for secret in in_urls.chain(api_key.as_deref()).chain(in_headers) {
        log.add_secret(secret);
    }
}
