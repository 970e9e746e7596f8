//! Where a call goes, and whose key and proxy it uses.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use hyper_util::client::proxy::matcher::Matcher;
use turnhouse_engine::Model;
use turnhouse_home::{paths, template};
use turnhouse_host::{Destination, DestinationError, Folder, Key};
use turnhouse_protocol::{
    ModelId,
    api::{EndpointInfo, Environment, KeySource},
    extension::Endpoint,
};

use super::exported::{Exported, filled};
use crate::config::{
    Config, Provider,
    built_in::{HUB, LOCAL},
};

const CA_VARIABLE: &str = "SSL_CERT_FILE";

/// The config's endpoints, as one client sees them. Its variables come before the daemon's.
pub(crate) struct Endpoints<'a> {
    pub(crate) config: Arc<Config>,
    pub(crate) client: Option<&'a Environment>,
    pub(crate) daemon: &'a Environment,
}

impl Endpoints<'_> {
    /// An alias that is unknown stays as it is, and fails when the model is looked for.
    pub(crate) fn model(&self, id: ModelId) -> Model {
        let id = self.config.aliases.model(&id).unwrap_or(id);
        let provider = self.config.provider(id.plugin(), id.provider());
        let mut destination = self.destination(id.plugin(), id.provider());
        if (id.plugin(), id.provider()) == (LOCAL, "dir") {
            destination.folder = Path::new(id.model()).canonicalize().ok().map(Folder::Model);
        }
        Model {
            destination,
            configured: self.config.of_model(&id),
            first_token: provider
                .and_then(|it| Some(it.setting(|it| &it.first_token_ms)?.duration())),
            idle: provider.and_then(|it| Some(it.setting(|it| &it.idle_ms)?.duration())),
            id,
        }
    }

    pub(crate) fn destination(&self, plugin: &str, name: &str) -> Destination {
        let Some(provider) = self.config.provider(plugin, name) else {
            return Destination::default();
        };
        let exported = self.exported(provider);
        let mut endpoint = Endpoint::default();
        endpoint.base_url = exported.base_url.as_ref().unwrap_or(&provider.base_url).clone();
        let flaw = self.sign_in(provider, &exported, &mut endpoint).err();
        endpoint.proxy = self.proxy(provider, &endpoint.base_url);
        endpoint.connect_timeout_ms =
            provider.setting(|it| &it.connect_ms).map(|ms| ms.duration().as_millis() as u64);
        endpoint.options = provider.entry.as_ref().map(|it| it.options.clone()).unwrap_or_default();
        let folder = (plugin == LOCAL).then(|| self.hub_cache(name, &mut endpoint)).flatten();
        let ca_file = provider.setting(|it| &it.ca_file).map(|file| file.path.clone());
        Destination {
            key: self.key_at_the_call(provider),
            ca_file: ca_file.or_else(|| self.certificates(&endpoint.base_url)),
            endpoint: Some(endpoint),
            folder,
            secrets: provider.header_variables().filter_map(|name| self.variable(name)).collect(),
            flaw,
        }
    }

    /// Each endpoint's id with its configured base URL, and with any that a variable puts in its place.
    pub(crate) fn addresses(&self) -> Vec<(String, String)> {
        let of_provider = |provider: &Provider| {
            let urls =
                [provider.base_url.clone()].into_iter().chain(self.exported(provider).base_url);
            Vec::from_iter(urls.map(|url| (provider.id(), url)))
        };
        self.config.providers.iter().flat_map(of_provider).collect()
    }

    pub(crate) fn describe(&self, provider: &Provider) -> EndpointInfo {
        let mut info = EndpointInfo::default();
        info.id = provider.id();
        info.built_in = provider.entry.is_none();
        let exported = self.exported(provider);
        let variable = exported.key.as_ref().map(|key| key.variable.to_owned());
        info.api_key_env = variable.or_else(|| provider.variables.key.clone());
        info.key_source = match self.key_at_the_call(provider) {
            Some(Key::File(_)) => Some(KeySource::File),
            Some(Key::Command { .. }) => Some(KeySource::Command),
            None => exported.key.map(|key| key.source),
        };
        info
    }

    fn exported<'a>(&'a self, provider: &'a Provider) -> Exported<'a> {
        let sources = [(self.client, KeySource::Client), (Some(self.daemon), KeySource::Daemon)];
        let found =
            sources.into_iter().find_map(|(env, source)| Exported::by(env?, source, provider));
        found.unwrap_or_default()
    }

    fn key_at_the_call(&self, provider: &Provider) -> Option<Key> {
        if let Some(file) = provider.setting(|it| &it.api_key_file) {
            return Some(Key::File(file.path.clone()));
        }
        let words = provider.setting(|it| &it.api_key_command)?;
        Some(Key::Command { words: words.0.clone(), env: self.env().clone() })
    }

    /// Gives the endpoint its key, if that is in a variable, and its headers.
    fn sign_in(
        &self,
        provider: &Provider,
        exported: &Exported<'_>,
        endpoint: &mut Endpoint,
    ) -> Result<(), DestinationError> {
        let own_header = provider.setting(|it| &it.api_key_header).map(|name| name.0.as_str());
        let key = exported.key.as_ref();
        endpoint.api_key = key.map(|key| key.value.to_owned());
        endpoint.api_key_header = own_header.or(key.and_then(|key| key.header)).map(str::to_owned);
        endpoint.headers = exported.headers(provider)?;

        for (header, value) in provider.headers() {
            // Ignoring the variable, as for a key, would send a gateway's headers past the gateway.
            if let Some(variable) = provider.variables.url.filter(|_| exported.base_url.is_some()) {
                return Err(DestinationError::HeadersElsewhere(variable));
            }
            let value = template::fill(value, |name| self.variable(name)).map_err(|variable| {
                DestinationError::HeaderUnset { header: header.into(), variable: variable.into() }
            })?;
            endpoint.headers.retain(|other, _| !other.eq_ignore_ascii_case(header));
            endpoint.headers.insert(header.to_owned(), value);
        }

        match &provider.variables.key {
            Some(variable)
                if provider.needs_key && key.is_none() && exported.base_url.is_none() =>
            {
                Err(DestinationError::NoKey(variable.clone()))
            }
            _ => Ok(()),
        }
    }

    /// A client that sent an environment with no proxy in it means to use none.
    fn proxy(&self, provider: &Provider, url: &str) -> Option<String> {
        if let Some(proxy) = provider.setting(|it| &it.proxy) {
            return Some(proxy.clone()).filter(|proxy| !proxy.is_empty());
        }
        let env = self.env();
        let variable = |name: &str| env.get(name).or_else(|| env.get(&name.to_uppercase()));
        let url: http::Uri = url.parse().ok()?;
        let proxy =
            variable(&format!("{}_proxy", url.scheme_str()?)).or_else(|| variable("all_proxy"))?;
        // To a proxy, loopback is another machine than the one that a built-in server runs on.
        let loopback = if provider.entry.is_none() { "localhost,127.0.0.1,::1," } else { "" };
        // Only the exemptions are asked of the matcher, which would drop a proxy it cannot parse
        // and so send the call around it.
        let exempt = format!("{loopback}{}", variable("no_proxy").unwrap_or(""));
        let exemptions = Matcher::builder().all("http://proxy").no(exempt);
        exemptions.build().intercept(&url).map(|_| proxy.to_owned())
    }

    /// The client's own, where they are not those that sidecars inherit from the daemon.
    fn certificates(&self, url: &str) -> Option<PathBuf> {
        let path = PathBuf::from(self.client?.get(CA_VARIABLE)?);
        let is_inherited = std::env::var_os(CA_VARIABLE).is_some_and(|own| own == path);
        (url.starts_with("https") && !is_inherited && path.is_file()).then_some(path)
    }

    /// Passes on the variables of Hugging Face's own clients, and gives the cache if one is named.
    fn hub_cache(&self, name: &str, endpoint: &mut Endpoint) -> Option<Folder> {
        let variable = |variable| self.env().get(variable).filter(|_| name == HUB);
        let is_on = |value: &str| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase());
        if variable("HF_HUB_OFFLINE").is_some_and(is_on) {
            endpoint.options.entry("offline").or_insert(true.into());
        }
        let cache = match endpoint.options.get("cache") {
            Some(configured) => paths::expand(configured.as_str()?),
            None => (variable("HF_HUB_CACHE").and_then(paths::expand))
                .or_else(|| Some(paths::expand(variable("HF_HOME")?)?.join("hub"))),
        }?;
        endpoint.options.insert("cache".into(), cache.to_str()?.into());
        Some(Folder::Cache(cache))
    }

    /// For a header, from the first environment that has it.
    fn variable(&self, name: &str) -> Option<String> {
        self.client
            .into_iter()
            .chain([self.daemon])
            .find_map(|env| filled(env, name))
            .map(Into::into)
    }

    fn env(&self) -> &Environment {
        self.client.unwrap_or(self.daemon)
    }
}

/// A turn's variables over its session's. A provider's secrets and its address are taken together,
/// so that one's key never goes to the other's address.
pub(crate) fn overlaid(config: &Config, session: &Environment, turn: &Environment) -> Environment {
    let variables = config.providers.iter().map(|provider| &provider.variables);
    let touched = variables.filter(|it| it.all().any(|name| turn.get(name).is_some()));
    let replaced: Vec<_> = touched.flat_map(|it| it.all()).collect();
    session.iter().filter(|(name, _)| !replaced.contains(name)).chain(turn.iter()).collect()
}
