//! The config's `[providers.NAME]` entries, laid over the built-in endpoints.

use std::collections::BTreeMap;

use toml::Spanned;

use super::{
    built_in,
    provider::{Preference, Provider, ProviderSection, Variables},
    values::{BaseUrl, HeaderName, Name, Variable},
};

const SIGN_IN_HEADERS: [&str; 3] = ["authorization", "x-api-key", "api-key"];

#[derive(Debug, thiserror::Error)]
pub(super) enum EntryError {
    #[error("[providers.{0}] is not built in, so it needs both `plugin` and `base_url`")]
    Incomplete(String),
    #[error("[providers.{0}] may have only one of api_key_env, api_key_file and api_key_command")]
    SeveralKeys(String),
}

/// The config's providers, then the other built-in ones. An error comes with its place in the file.
pub(super) fn with_built_in(
    entries: BTreeMap<Spanned<Name>, ProviderSection>,
) -> Result<Vec<Provider>, (usize, EntryError)> {
    let mut providers = Vec::new();
    let mut built_in = built_in::providers();
    let mut entries = Vec::from_iter(entries);
    entries.sort_by_key(|(name, _)| name.span().start);
    for (name, entry) in entries {
        let at = name.span().start;
        let Name(name) = name.into_inner();
        let is_meant = |provider: &Provider| {
            provider.name == name
                && entry.plugin.as_ref().is_none_or(|Name(plugin)| *plugin == provider.plugin)
        };
        let base = built_in.iter().position(is_meant).map(|index| built_in.remove(index));
        providers.push(merge(name, entry, base).map_err(|error| (at, error))?);
    }
    providers.extend(built_in);
    Ok(providers)
}

/// An entry with both `plugin` and `base_url` stands alone, and so is never sent a built-in key.
fn merge(
    name: String,
    entry: ProviderSection,
    base: Option<Provider>,
) -> Result<Provider, EntryError> {
    let keys = [
        entry.api_key_env.is_some(),
        entry.api_key_file.is_some(),
        entry.api_key_command.is_some(),
    ];
    let keys = keys.into_iter().filter(|is_set| *is_set).count();
    let mut provider = match (&entry.plugin, &entry.base_url, base) {
        _ if keys > 1 => return Err(EntryError::SeveralKeys(name)),
        (Some(Name(plugin)), Some(_), _) => Provider {
            plugin: plugin.clone(),
            name,
            base_url: String::new(),
            variables: Variables::default(),
            needs_key: false,
            preference: Preference::default(),
            entry: None,
        },
        (.., Some(base)) => base,
        _ => return Err(EntryError::Incomplete(name)),
    };
    if let Some(BaseUrl(url)) = &entry.base_url {
        provider.base_url = url.clone();
        provider.variables.url = None;
        provider.needs_key = false;
    }
    if keys > 0 {
        // No variable may send this key somewhere else.
        let key = entry.api_key_env.as_ref().map(|Variable(name)| name.clone());
        provider.variables = Variables { key, ..Variables::default() };
    }
    let signs_in = |HeaderName(name): &HeaderName| {
        SIGN_IN_HEADERS.iter().any(|it| it.eq_ignore_ascii_case(name))
    };
    provider.needs_key &= !entry.headers.keys().any(signs_in);
    provider.entry = Some(entry);
    Ok(provider)
}
