//! `model.pick`: a model for a user who has named none.

use turnhouse_gate::Gate;
use turnhouse_protocol::{
    ModelId,
    api::{EndpointInfo, KeySource, ModelInfo, PickedModel},
};

use crate::{
    api::ApiError,
    catalogue::Catalogue,
    config::{
        Provider,
        built_in::{HUB, LOCAL, OLLAMA},
    },
};

const LAST_RESORT: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const ONLY_A_PROOF: &str = "no provider's key is set and Ollama has no model to offer. This tiny \
    model only proves the set-up. For a better one, export ANTHROPIC_API_KEY or OPENAI_API_KEY, \
    start Ollama, or name one with -m";

pub(crate) async fn pick(catalogue: &Catalogue<'_>, gate: &Gate) -> Result<PickedModel, ApiError> {
    let Catalogue { host, endpoints } = catalogue;
    if let Some(model) = &endpoints.config.model {
        return Ok(PickedModel::new(model.clone(), None));
    }
    let plugins = host.provider_plugins()?;
    let usable: Vec<_> = (endpoints.config.providers.iter())
        .filter(|provider| plugins.contains(&provider.plugin))
        .filter(|provider| gate.check(&provider.plugin, Some(&provider.name)).is_ok())
        .collect();
    let servers = || usable.iter().filter(|provider| provider.plugin != LOCAL);
    let keyed = servers().filter_map(|it| Some((*it, key_reason(endpoints.describe(it))?)));
    let keyless = servers().filter(|provider| provider.variables.key.is_none()).filter_map(|it| {
        let reason = match &it.entry {
            _ if it.name == OLLAMA => "Ollama is running".to_owned(),
            entry => entry.as_ref().map(|_| format!("config.toml has [providers.{}]", it.name))?,
        };
        Some((*it, reason))
    });
    for (provider, reason) in Vec::from_iter(keyed.chain(keyless)) {
        if let Some(model) = model_of(catalogue, provider).await {
            return Ok(PickedModel::new(model, Some(reason)));
        }
    }
    let hub = usable.iter().find(|provider| provider.plugin == LOCAL && provider.name == HUB);
    let picked = hub.and_then(|hub| match hub.setting(|it| &it.model) {
        Some(model) => Some((id(hub, model)?, format!("config.toml has [providers.{HUB}]"))),
        None => Some((id(hub, LAST_RESORT)?, ONLY_A_PROOF.to_owned())),
    });
    picked.map(|(model, reason)| PickedModel::new(model, Some(reason))).ok_or(ApiError::NoModel)
}

fn key_reason(EndpointInfo { id, api_key_env, key_source, .. }: EndpointInfo) -> Option<String> {
    Some(match (key_source?, api_key_env) {
        (KeySource::Daemon, Some(variable)) => format!("{variable} is set for the daemon"),
        (_, Some(variable)) => format!("{variable} is set"),
        (_, None) => format!("config.toml gives {id} a key"),
    })
}

/// A service retires its models, so the usual one gives way if it is no longer listed.
async fn model_of(catalogue: &Catalogue<'_>, provider: &Provider) -> Option<ModelId> {
    if let Some(model) = provider.setting(|it| &it.model) {
        return id(provider, model);
    }
    let listed = catalogue.models(Some(&provider.id())).await.models;
    let usual = provider.usual_model.and_then(|model| id(provider, model));
    let is_usual =
        |info: &ModelInfo| usual.as_ref().is_some_and(|usual| info.id == usual.to_string());
    let family =
        provider.usual_model.map(|model| model.trim_end_matches(|c: char| !c.is_alphabetic()));
    let is_kin = |info: &ModelInfo| family.is_some_and(|family| info.id.contains(family));
    let best = listed.iter().min_by_key(|info| (!is_usual(info), !info.tool_use, !is_kin(info)));
    best.and_then(|info| info.id.parse().ok()).or(usual)
}

fn id(provider: &Provider, model: &str) -> Option<ModelId> {
    format!("{}:{model}", provider.id()).parse().ok()
}
