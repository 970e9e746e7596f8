//! `model.pick`: a model for a user who has named none.

use turnhouse_gate::Gate;
use turnhouse_host::HostError;
use turnhouse_protocol::{
    ModelId, TurnError,
    api::{EndpointInfo, KeySource, PickedModel},
};

use super::{listing::Listing, ranking};
use crate::config::{
    Provider,
    built_in::{HUB, LOCAL, OLLAMA},
};

/// The model that is picked when the user has no other.
pub const LAST_RESORT: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const ONLY_A_PROOF: &str = "no provider's key is set and Ollama has no model to offer. This tiny \
    model only proves the set-up. For a better one, export ANTHROPIC_API_KEY or OPENAI_API_KEY, \
    start Ollama, or name one with -m";

#[derive(Debug, thiserror::Error)]
pub(crate) enum PickError {
    #[error(
        "there is no model to pick; export a provider's key, start Ollama, or name one with -m"
    )]
    NoModel,
    #[error(
        "{0} has a key, but no model of it can be picked: {1}; mend that, or name a model with -m"
    )]
    Unpickable(String, String),
    #[error(transparent)]
    Host(#[from] HostError),
}

/// Why one provider has nothing to pick.
#[derive(Debug, thiserror::Error)]
enum NoModel {
    #[error("its list cannot be read: {:?}", .0.detail.as_ref().unwrap_or(&.0.message))]
    Unlisted(TurnError),
    #[error("it lists no chat model that is still in service and runs on it")]
    NoneListed,
}

/// The first of these that there is:
///
/// 1. the config's `model`;
/// 2. a model of the first service that has a key;
/// 3. a model of a server that needs no key, such as Ollama;
/// 4. a small model that runs here.
pub(crate) async fn pick(listing: &Listing<'_>, gate: &Gate) -> Result<PickedModel, PickError> {
    let Listing { host, endpoints } = listing;
    if let Some(model) = &endpoints.config.model {
        return Ok(PickedModel::new(model.clone(), None));
    }
    let plugins = host.provider_plugins()?;
    gate.policy().map_err(HostError::from)?;
    let usable: Vec<_> = (endpoints.config.providers.iter())
        .filter(|provider| plugins.contains(&provider.plugin))
        .filter(|provider| {
            let destination = endpoints.destination(&provider.plugin, &provider.name);
            gate.check_listing(&provider.plugin, &provider.name, destination.address()).is_ok()
        })
        .collect();
    let servers = || usable.iter().filter(|provider| provider.plugin != LOCAL);
    if let Some((provider, reason)) =
        servers().find_map(|it| Some((it, key_reason(endpoints.describe(it))?)))
    {
        return match model_of(listing, provider, true).await {
            Ok(model) => Ok(PickedModel::new(model, Some(reason))),
            Err(why) => Err(PickError::Unpickable(provider.id(), why.to_string())),
        };
    }
    let keyless = servers()
        .filter(|it| it.variables.key.is_none() && (it.entry.is_some() || it.name == OLLAMA));
    let mut passed_over = String::new();
    for provider in Vec::from_iter(keyless) {
        let reason = match provider.name.as_str() {
            OLLAMA => "Ollama is running".to_owned(),
            name => format!("config.toml has [providers.{name}]"),
        };
        match model_of(listing, provider, provider.name != OLLAMA).await {
            Ok(model) => return Ok(PickedModel::new(model, Some(reason + &passed_over))),
            Err(why) if provider.entry.is_some() => {
                passed_over += &format!(". {} is passed over: {why}", provider.id());
            }
            Err(_) => {}
        }
    }
    let hub = usable.iter().find(|provider| provider.plugin == LOCAL && provider.name == HUB);
    let picked = hub.and_then(|hub| match hub.setting(|it| &it.model) {
        Some(model) => Some((id(hub, model)?, format!("config.toml has [providers.{HUB}]"))),
        None => Some((id(hub, LAST_RESORT)?, ONLY_A_PROOF.to_owned())),
    });
    picked
        .map(|(model, reason)| PickedModel::new(model, Some(reason + &passed_over)))
        .ok_or(PickError::NoModel)
}

fn key_reason(EndpointInfo { id, api_key_env, key_source, .. }: EndpointInfo) -> Option<String> {
    Some(match (key_source?, api_key_env) {
        (KeySource::Daemon, Some(variable)) => format!("{variable} is set for the daemon"),
        (_, Some(variable)) => format!("{variable} is set"),
        (_, None) => format!("config.toml gives {id} a key"),
    })
}

/// Unless it `is_there`, even a model that the config names is taken only once it has answered.
async fn model_of(
    listing: &Listing<'_>,
    provider: &Provider,
    is_there: bool,
) -> Result<ModelId, NoModel> {
    let own = provider.setting(|it| &it.model).and_then(|model| id(provider, model));
    if let Some(model) = own.clone().filter(|_| is_there) {
        return Ok(model);
    }
    let mut listed = listing.models(Some(&provider.id())).await;
    match listed.unavailable.pop() {
        // An alias is the only name that is safe to use unseen.
        Some(unavailable) => (provider.preference.alias)
            .and_then(|alias| id(provider, alias))
            .ok_or(NoModel::Unlisted(unavailable.error)),
        None => own
            .or_else(|| ranking::best(&listed.models, provider.preference))
            .ok_or(NoModel::NoneListed),
    }
}

fn id(provider: &Provider, model: &str) -> Option<ModelId> {
    format!("{}:{model}", provider.id()).parse().ok()
}
