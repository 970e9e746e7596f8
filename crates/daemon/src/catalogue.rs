//! `model.list`.

use futures_util::future::join_all;
use turnhouse_host::Host;
use turnhouse_protocol::{
    ErrorCode, TurnError,
    api::{ModelInfo, Models, Unavailable},
    extension::{ModelSpec, ProviderSpec},
};

use crate::{
    config::{
        Provider,
        built_in::{LOCAL, OLLAMA},
    },
    endpoints::Endpoints,
};

type Listed = Result<Vec<ModelInfo>, Unavailable>;

pub(crate) struct Catalogue<'a> {
    pub(crate) host: &'a Host,
    pub(crate) endpoints: &'a Endpoints<'a>,
}

impl Catalogue<'_> {
    /// `only` is a plugin, or `plugin:provider`.
    pub(crate) async fn models(&self, only: Option<&str>) -> Models {
        let (plugin, name) = match only.map(|only| only.split_once(':').ok_or(only)) {
            Some(Ok((plugin, name))) => (Some(plugin), Some(name)),
            only => (only.and_then(Result::err), None),
        };
        let plugins = plugin.map_or_else(|| self.host.provider_plugins(), |id| Ok(vec![id.into()]));
        let listed = match plugins {
            Ok(plugins) => {
                join_all(plugins.iter().map(|plugin| self.of_plugin(plugin, name))).await
            }
            Err(error) => vec![vec![Err(Unavailable::new("trust.json", error))]],
        };
        let mut models = Models::default();
        for provider in &self.endpoints.config.providers {
            let is_meant = plugin.is_none_or(|plugin| plugin == provider.plugin)
                && name.map_or_else(|| self.is_in_use(provider), |name| name == provider.name);
            models.endpoints.extend(is_meant.then(|| self.endpoints.describe(provider)));
        }
        for listed in listed.into_iter().flatten() {
            match listed {
                Ok(found) => models.models.extend(found),
                Err(unavailable) => models.unavailable.push(unavailable),
            }
        }
        models
    }

    async fn of_plugin(&self, plugin: &str, only: Option<&str>) -> Vec<Listed> {
        let providers = match self.host.providers(plugin).await {
            Ok(providers) => providers,
            Err(error) => return vec![Err(Unavailable::new(plugin, error))],
        };
        if let Some(name) = only {
            let Some(provider) = providers.iter().find(|provider| provider.id == name) else {
                let known: Vec<_> = providers.iter().map(|provider| provider.id.as_str()).collect();
                let message = format!("the providers of {plugin} are {}", known.join(", "));
                let error = TurnError::new(ErrorCode::ModelUnknown, message);
                return vec![Err(Unavailable::new(format!("{plugin}:{name}"), error))];
            };
            return vec![self.of_provider(plugin, provider).await];
        }
        let asked = providers.iter().map(|provider| async {
            match self.endpoints.config.provider(plugin, &provider.id) {
                Some(endpoint) if !self.is_in_use(endpoint) => {
                    // Ollama's port is its own, where the other servers' may be anything's; and
                    // the hub is not asked, only its cache.
                    let is_tried = endpoint.name == OLLAMA || plugin == LOCAL;
                    is_tried.then_some(self.of_provider(plugin, provider))?.await.ok().map(Ok)
                }
                _ => Some(self.of_provider(plugin, provider).await),
            }
        });
        join_all(asked).await.into_iter().flatten().collect()
    }

    async fn of_provider(&self, plugin: &str, provider: &ProviderSpec) -> Listed {
        let id = format!("{plugin}:{}", provider.id);
        let destination = self.endpoints.destination(plugin, &provider.id);
        let specs = self.host.models(plugin, provider, &destination).await;
        let specs = specs.map_err(|error| Unavailable::new(&id, error))?;
        Ok(specs.into_iter().map(|spec| self.info(&id, spec)).collect())
    }

    fn info(&self, provider: &str, mut spec: ModelSpec) -> ModelInfo {
        let mut info = ModelInfo::default();
        info.id = format!("{provider}:{}", spec.id);
        let overrides = info.id.parse().ok().and_then(|id| self.endpoints.config.models.get(&id));
        overrides.copied().unwrap_or_default().apply(&mut spec);
        (info.streaming, info.tool_use) = (spec.capabilities.streaming, spec.capabilities.tool_use);
        (info.context_window, info.images) = (spec.context_window, spec.capabilities.images);
        info.effort_levels = spec.effort_levels;
        info
    }

    fn is_in_use(&self, provider: &Provider) -> bool {
        let config = &self.endpoints.config;
        let mut named = config.model.iter().chain(&config.fallback_models);
        provider.entry.is_some()
            || self.endpoints.describe(provider).key_source.is_some()
            || named.any(|id| id.plugin() == provider.plugin && id.provider() == provider.name)
    }
}
