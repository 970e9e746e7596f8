//! `[providers.NAME]`: an endpoint of the user's own, or changes to a built-in one.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use toml::Spanned;
use turnhouse_home::{paths::UserPath, template};

use super::{
    BaseUrl, HeaderName, Milliseconds, Name, Variable, Words,
    built_in::{self, Preference, SignIn},
};

const SIGN_IN_HEADERS: [&str; 3] = ["authorization", "x-api-key", "api-key"];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Entry {
    plugin: Option<Name>,
    base_url: Option<BaseUrl>,
    api_key_env: Option<Variable>,
    pub(crate) api_key_file: Option<UserPath>,
    pub(crate) api_key_command: Option<Words>,
    /// In place of the API's own.
    pub(crate) api_key_header: Option<HeaderName>,
    /// A value may hold `${NAME}` and `${NAME:-default}`.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, String>")]
    headers: BTreeMap<HeaderName, String>,
    pub(crate) ca_file: Option<UserPath>,
    /// Empty for none, whatever the environment says.
    pub(crate) proxy: Option<String>,
    pub(crate) model: Option<String>,
    pub(crate) connect_ms: Option<Milliseconds>,
    pub(crate) first_token_ms: Option<Milliseconds>,
    pub(crate) idle_ms: Option<Milliseconds>,
    #[serde(default)]
    pub(crate) options: Map<String, Value>,
}

pub(crate) struct Provider {
    pub(crate) plugin: String,
    pub(crate) name: String,
    pub(crate) base_url: String,
    pub(crate) variables: Variables,
    /// At `base_url`, nothing works without one.
    pub(crate) needs_key: bool,
    pub(crate) preference: Preference,
    /// None for a built-in one that the config does not mention.
    pub(crate) entry: Option<Entry>,
}

#[derive(Default)]
pub(crate) struct Variables {
    pub(crate) key: Option<String>,
    /// Its value, if it is set, takes the place of `base_url`.
    pub(crate) url: Option<&'static str>,
    pub(crate) sign_in: SignIn,
}

impl Variables {
    /// Those that hold a secret.
    pub(crate) fn secret(&self) -> impl Iterator<Item = &str> {
        [self.key.as_deref(), self.sign_in.token, self.sign_in.header_list].into_iter().flatten()
    }

    /// Those that are taken from one environment together, or not at all.
    pub(crate) fn all(&self) -> impl Iterator<Item = &str> {
        self.secret().chain(self.url)
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum EntryError {
    #[error("[providers.{0}] is not built in, so it needs both `plugin` and `base_url`")]
    Incomplete(String),
    #[error("[providers.{0}] may have only one of api_key_env, api_key_file and api_key_command")]
    SeveralKeys(String),
}

/// The config's providers, then the other built-in ones. An error comes with its place in the file.
pub(super) fn with_built_in(
    entries: BTreeMap<Spanned<Name>, Entry>,
) -> Result<Vec<Provider>, (usize, EntryError)> {
    let (mut providers, mut built_in) = (Vec::new(), built_in::providers());
    let mut entries = Vec::from_iter(entries);
    entries.sort_by_key(|(name, _)| name.span().start);
    for (name, entry) in entries {
        let (at, Name(name)) = (name.span().start, name.into_inner());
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
fn merge(name: String, entry: Entry, base: Option<Provider>) -> Result<Provider, EntryError> {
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
        (provider.base_url, provider.variables.url, provider.needs_key) =
            (url.clone(), None, false);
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

impl Provider {
    pub(crate) fn id(&self) -> String {
        format!("{}:{}", self.plugin, self.name)
    }

    /// The config's, with their variables not yet filled in.
    pub(crate) fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        let headers = self.entry.iter().flat_map(|entry| &entry.headers);
        headers.map(|(HeaderName(name), value)| (name.as_str(), value.as_str()))
    }

    /// Those in its headers that may be secret.
    pub(crate) fn header_variables(&self) -> impl Iterator<Item = &str> {
        let all = self.headers().flat_map(|(_, value)| template::variables(value));
        all.filter(|name| !template::is_public(name))
    }

    /// The variables that hold its key or its headers' values.
    pub(crate) fn secret_variables(&self) -> impl Iterator<Item = String> {
        self.variables.secret().chain(self.header_variables()).map(str::to_owned)
    }

    pub(crate) fn setting<'a, T>(
        &'a self,
        of: impl Fn(&'a Entry) -> &'a Option<T>,
    ) -> Option<&'a T> {
        self.entry.as_ref().and_then(|entry| of(entry).as_ref())
    }
}
