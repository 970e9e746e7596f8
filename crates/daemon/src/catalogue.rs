//! `model.list`.

use futures_util::future::join_all;
use turnhouse_host::Host;
use turnhouse_protocol::{
    api::{ModelInfo, Models, Unavailable},
    extension::ProviderSpec,
};

use crate::endpoints::Endpoints;

type Listed = Result<Vec<ModelInfo>, Unavailable>;

pub(crate) async fn models(host: &Host, endpoints: &Endpoints<'_>) -> Models {
    let listed = match host.provider_plugins() {
        Ok(plugins) => {
            join_all(plugins.iter().map(|plugin| of_plugin(host, endpoints, plugin))).await
        }
        Err(error) => vec![vec![Err(Unavailable::new("trust.json", error))]],
    };
    let mut models = Models::default();
    models.endpoints = endpoints.describe();
    for listed in listed.into_iter().flatten() {
        match listed {
            Ok(found) => models.models.extend(found),
            Err(unavailable) => models.unavailable.push(unavailable),
        }
    }
    models
}

async fn of_plugin(host: &Host, endpoints: &Endpoints<'_>, plugin: &str) -> Vec<Listed> {
    match host.providers(plugin).await {
        Ok(providers) => {
            join_all(
                providers.iter().map(|provider| of_provider(host, endpoints, plugin, provider)),
            )
            .await
        }
        Err(error) => vec![Err(Unavailable::new(plugin, error))],
    }
}

async fn of_provider(
    host: &Host,
    endpoints: &Endpoints<'_>,
    plugin: &str,
    provider: &ProviderSpec,
) -> Listed {
    let id = format!("{plugin}:{}", provider.id);
    let specs = host.models(plugin, provider, endpoints.resolve(plugin, &provider.id)).await;
    let infos = specs.map_err(|error| Unavailable::new(&id, error))?.into_iter().map(|spec| {
        let mut info = ModelInfo::default();
        info.id = format!("{id}:{}", spec.id);
        (info.streaming, info.tool_use) = (spec.capabilities.streaming, spec.capabilities.tool_use);
        info.context_window = spec.context_window;
        info
    });
    Ok(infos.collect())
}
