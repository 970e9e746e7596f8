//! `[providers.NAME]`: an endpoint of the user's own, or changes to a built-in one.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use turnhouse_home::{paths::UserPath, template};

use super::values::{BaseUrl, HeaderName, Milliseconds, Name, Variable, Words};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ProviderSection {
    pub(super) plugin: Option<Name>,
    pub(super) base_url: Option<BaseUrl>,
    pub(super) api_key_env: Option<Variable>,
    pub(crate) api_key_file: Option<UserPath>,
    pub(crate) api_key_command: Option<Words>,
    /// In place of the API's own.
    pub(crate) api_key_header: Option<HeaderName>,
    /// A value may hold `${NAME}` and `${NAME:-default}`.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, String>")]
    pub(super) headers: BTreeMap<HeaderName, String>,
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

/// An endpoint: a built-in one with the config's changes, or one of the user's own.
pub(crate) struct Provider {
    pub(crate) plugin: String,
    pub(crate) name: String,
    pub(crate) base_url: String,
    pub(crate) variables: Variables,
    /// At `base_url`, nothing works without one.
    pub(crate) needs_key: bool,
    pub(crate) preference: Preference,
    /// None for a built-in one that the config does not mention.
    pub(crate) entry: Option<ProviderSection>,
}

/// The environment variables that an endpoint reads.
#[derive(Default)]
pub(crate) struct Variables {
    pub(crate) key: Option<String>,
    /// Its value, if it is set, takes the place of `base_url`.
    pub(crate) url: Option<&'static str>,
    pub(crate) sign_in: SignIn,
}

/// Further variables that a service's own SDK reads.
#[derive(Clone, Copy, Default)]
pub(crate) struct SignIn {
    /// A bearer token, used if the key is not set.
    pub(crate) token: Option<&'static str>,
    /// Lines of `Name: value`.
    pub(crate) header_list: Option<&'static str>,
    /// Each header with the variable that holds its value.
    pub(crate) headers: &'static [(&'static str, &'static str)],
}

/// What `model.pick` looks for in a service's list.
#[derive(Clone, Copy, Default)]
pub(crate) struct Preference {
    /// A name that the service itself keeps on a current model.
    pub(crate) alias: Option<&'static str>,
    /// What comes before the version in the names of its general models.
    pub(crate) line: Option<&'static str>,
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
        of: impl Fn(&'a ProviderSection) -> &'a Option<T>,
    ) -> Option<&'a T> {
        self.entry.as_ref().and_then(|entry| of(entry).as_ref())
    }
}
