//! Which models there are, and what each can do.

use std::time::Duration;

use tokio::time::{Instant, timeout};
use turnhouse_catalogue::{Configured, Figures};
use turnhouse_protocol::{
    Method, ModelId,
    extension::{Endpoint, ErrorKind, ListModels, ListedModels, ModelSpec, ProviderSpec},
};

use crate::{
    Destination, Fault, Host, HostError, PluginSettings, Scope,
    manifest::permission::REGISTER_PROVIDERS, process::Process, supervisor::Sidecar,
};

const DESCRIPTION_HOLDS: Duration = Duration::from_secs(300);
const IGNORANCE_HOLDS: Duration = Duration::from_secs(60);
const QUICK_FAILURE: Duration = Duration::from_secs(1);

/// A model that exists, in a sidecar that is running.
pub struct Route {
    pub spec: ModelSpec,
    pub figures: Figures,
    pub(crate) sidecar: Sidecar,
    pub(crate) endpoint: Option<Endpoint>,
}

impl Host {
    pub async fn route(
        &self,
        model: &ModelId,
        destination: &Destination,
        configured: &Configured,
        scope: Scope<'_>,
    ) -> Result<Route, HostError> {
        let base_url = destination.base_url();
        base_url.inspect(|url| turnhouse_catalogue::preload(url));
        let scope = Scope { folder: destination.folder.as_ref(), ..scope };
        let has_it =
            |plugin: &PluginSettings| plugin.endpoints.iter().any(|name| name == model.plugin());
        if !self.context.exists(model.plugin())
            && let Some((plugin, _)) =
                self.context.settings.load().plugins.iter().find(|(_, it)| has_it(it))
        {
            return Err(HostError::NoPlugin { plugin: plugin.clone(), model: model.to_string() });
        }
        let sidecar = self.sidecar(model.plugin(), Some(model.provider()), scope).await?;
        let providers = &sidecar.catalogue.providers;
        let Some(provider) = providers.iter().find(|provider| provider.id == model.provider())
        else {
            return Err(HostError::NoProvider {
                plugin: model.plugin().into(),
                provider: model.provider().into(),
            });
        };
        let mut question = self.question(&sidecar, &provider.id, destination).await?;
        question.model_id = Some(model.model().to_owned());
        let mut spec = match provider.models.iter().find(|spec| spec.id == model.model()) {
            Some(spec) => spec.clone(),
            None if provider.dynamic_models => {
                self.spec_of(&sidecar, model, &question, scope).await?
            }
            None => return Err(HostError::NoModel(model.to_string())),
        };
        let figures = turnhouse_catalogue::complete(&mut spec, configured, base_url).await;
        Ok(Route { spec, figures, sidecar, endpoint: question.endpoint })
    }

    /// The plugins that may have providers.
    pub fn provider_plugins(&self) -> Result<Vec<String>, HostError> {
        let bundled = self.context.bundled.iter().map(ToString::to_string);
        Ok(bundled
            .chain(self.granted(|grant| grant.access.permissions.contains(REGISTER_PROVIDERS))?)
            .collect())
    }

    pub async fn providers(&self, plugin: &str) -> Result<Vec<ProviderSpec>, HostError> {
        let catalogue = self.trusted(plugin, None, Scope::NONE)?.catalogue(Scope::NONE).await?;
        Ok(catalogue.providers.clone())
    }

    /// The models that a provider declared, and those that it lists when asked.
    pub async fn models(
        &self,
        plugin: &str,
        provider: &ProviderSpec,
        destination: &Destination,
    ) -> Result<Vec<ModelSpec>, HostError> {
        self.context.gate.check(plugin, Some(&provider.id))?;
        let mut models = provider.models.clone();
        if provider.dynamic_models {
            let scope = Scope { folder: destination.folder.as_ref(), ..Scope::NONE };
            let sidecar = self.sidecar(plugin, Some(&provider.id), scope).await?;
            let question = self.question(&sidecar, &provider.id, destination).await?;
            let mut listed = self.list(&sidecar, &question, scope).await?;
            listed.retain(|listed| !models.iter().any(|declared| declared.id == listed.id));
            models.extend(listed);
        }
        Ok(models)
    }

    async fn question(
        &self,
        Sidecar { process, .. }: &Sidecar,
        provider: &str,
        destination: &Destination,
    ) -> Result<ListModels, HostError> {
        let mut question = ListModels::default();
        question.provider_id = provider.to_owned();
        question.endpoint = self.endpoint(destination).await.map_err(|source| {
            HostError::Destination { id: format!("{}:{provider}", process.extension.id), source }
        })?;
        hide_secrets(process, question.endpoint.as_ref(), &destination.secrets);
        Ok(question)
    }

    /// A provider that cannot describe a model may still run it.
    async fn spec_of(
        &self,
        sidecar: &Sidecar,
        model: &ModelId,
        question: &ListModels,
        scope: Scope<'_>,
    ) -> Result<ModelSpec, HostError> {
        let find = async {
            let began = Instant::now();
            let listed = match self.list(sidecar, question, scope).await {
                Err(error @ (HostError::Refused(_) | HostError::Stopping)) => return Err(error),
                // A server that is still starting will soon know, and asking it again costs little.
                Err(error) if is_down(&error) && began.elapsed() < QUICK_FAILURE => {
                    return Ok((ModelSpec::new(model.model()), Duration::ZERO));
                }
                listed => listed.unwrap_or_default(),
            };
            Ok(match listed.into_iter().find(|spec| spec.id == model.model()) {
                Some(spec) if spec.provisional => (spec, Duration::ZERO),
                Some(spec) => (spec, DESCRIPTION_HOLDS),
                None => (ModelSpec::new(model.model()), IGNORANCE_HOLDS),
            })
        };
        let server = question
            .endpoint
            .as_ref()
            .map(|server| (&server.base_url, &server.api_key, &server.headers, &server.options));
        self.descriptions.get((model, server, sidecar.process.pid), find).await
    }

    async fn list(
        &self,
        sidecar: &Sidecar,
        question: &ListModels,
        scope: Scope<'_>,
    ) -> Result<Vec<ModelSpec>, HostError> {
        let extension = &sidecar.process.extension;
        let listing = async {
            let (slot, _) = self.slot(sidecar.clone(), scope).await?;
            let gate = &self.context.gate;
            let permit = gate.admit_listing(&extension.id, &question.provider_id).await?;
            slot.ask::<ListedModels>(permit, ListModels::NAME, question, None).await
        };
        let patience = self.context.settings.load().timing.handshake;
        let listed = timeout(patience, listing).await;
        Ok(listed.map_err(|_| extension.fault(Fault::Slow(patience), None))??.models)
    }
}

fn is_down(error: &HostError) -> bool {
    let kind = error.reported().map(|data| data.kind);
    matches!(kind, Some(ErrorKind::Unavailable | ErrorKind::Overloaded))
}

fn hide_secrets(process: &Process, endpoint: Option<&Endpoint>, in_headers: &[String]) {
    let Some(Endpoint { api_key, headers, proxy, base_url, .. }) = endpoint else { return };
    (proxy.iter().chain([base_url]).flat_map(|url| crate::secrets::in_url(url)))
        .chain(api_key.as_deref())
        .chain(
            in_headers
                .iter()
                .chain(headers.values())
                .flat_map(|value| crate::secrets::in_header(value)),
        )
        .for_each(|secret| process.extension.logbook.hide(secret));
}
