//! `model.list`.

use futures_util::future::join_all;
use turnhouse_catalogue::{Figures, complete};
use turnhouse_engine::Model;
use turnhouse_host::{Host, Scope};
use turnhouse_protocol::{
    ErrorCode, ModelId, TurnError,
    api::{ModelInfo, Models, Unavailable},
    extension::{ModelSpec, ProviderSpec},
};

use super::endpoints::Endpoints;
use crate::config::{
    Provider,
    built_in::{LOCAL, OLLAMA},
};

type Listed = Result<Vec<ModelInfo>, Unavailable>;

/// Asks providers for their models. Unless one is named, it asks only those that are in use.
pub(crate) struct Listing<'a> {
    pub(crate) host: &'a Host,
    pub(crate) endpoints: &'a Endpoints<'a>,
}

impl Listing<'_> {
    /// `only` is a plugin, `plugin:provider`, or a model.
    pub(crate) async fn models(&self, only: Option<&str>) -> Models {
        // A plugin's own name comes before an alias's pattern.
        let is_plugin = |name: &str| {
            let plugin = name.split(':').next().unwrap_or(name);
            self.host.provider_plugins().is_ok_and(|all| all.iter().any(|it| it == plugin))
        };
        let named = only.and_then(|only| ModelId::or_alias(only).ok());
        let named = named.filter(|id| !id.alias().is_some_and(is_plugin));
        if let Some(id) = named.and_then(|id| self.endpoints.config.aliases.model(&id).ok()) {
            return self.one_model(id).await;
        }
        let (plugin, name) = match only.and_then(|only| only.split_once(':')) {
            Some((plugin, name)) => (Some(plugin), Some(name)),
            None => (only, None),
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
            if is_meant {
                models.endpoints.push(self.endpoints.describe(provider));
            }
        }
        for listed in listed.into_iter().flatten() {
            match listed {
                Ok(found) => models.models.extend(found),
                Err(unavailable) => models.unavailable.push(unavailable),
            }
        }
        models
    }

    /// As a turn would find it. Clouds and gateways run models that they do not list.
    async fn one_model(&self, id: ModelId) -> Models {
        let model = self.endpoints.model(id);
        let mut models = Models::default();
        let Model { id, destination, configured, .. } = &model;
        match self.host.route(id, destination, configured, self.scope()).await {
            Ok(route) => models.models.push(info(id.to_string(), route.spec, &route.figures)),
            Err(error) => models.unavailable.push(Unavailable::new(id.to_string(), error)),
        }
        let provider = self.endpoints.config.provider(id.plugin(), id.provider());
        models.endpoints.extend(provider.map(|provider| self.endpoints.describe(provider)));
        models
    }

    async fn of_plugin(&self, plugin: &str, only: Option<&str>) -> Vec<Listed> {
        let providers = match self.host.providers(plugin, self.scope()).await {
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
        let specs = self.host.models(plugin, provider, &destination, self.scope()).await;
        let specs = specs.map_err(|error| Unavailable::new(&id, error))?;
        let mut listed = Vec::new();
        for mut spec in specs {
            let id = format!("{id}:{}", spec.id);
            let configured = id.parse().map(|id| self.endpoints.config.of_model(&id));
            let figures =
                complete(&mut spec, &configured.unwrap_or_default(), destination.base_url()).await;
            listed.push(info(id, spec, &figures));
        }
        Ok(listed)
    }

    fn scope(&self) -> Scope<'_> {
        Scope::of_client(self.endpoints.client, None)
    }

    fn is_in_use(&self, provider: &Provider) -> bool {
        let config = &self.endpoints.config;
        let mut named = config.model.iter().chain(&config.fallback_models);
        provider.entry.is_some()
            || self.endpoints.describe(provider).key_source.is_some()
            || named.any(|id| id.plugin() == provider.plugin && id.provider() == provider.name)
    }
}

fn info(id: String, spec: ModelSpec, figures: &Figures) -> ModelInfo {
    let mut info = ModelInfo::default();
    info.id = id;
    info.streaming = spec.capabilities.streaming;
    info.tool_use = spec.capabilities.tool_use;
    info.images = spec.capabilities.images;
    info.pdfs = spec.capabilities.pdfs;
    info.effort_levels = spec.effort_levels;
    info.context_window = spec.context_window;
    info.context_window_source = figures.window_source;
    (info.price, info.price_source) = figures.pricing.price().unzip();
    info.currency = info.price.and(figures.pricing.currency()).map(str::to_owned);
    info.released = spec.released;
    info.lifecycle = spec.lifecycle;
    info.remote = spec.remote;
    info
}
