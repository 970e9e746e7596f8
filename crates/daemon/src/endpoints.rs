//! Where a call goes, and whose key and proxy it uses.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use hyper_util::client::proxy::matcher::Matcher;
use turnhouse_engine::Model;
use turnhouse_home::paths;
use turnhouse_host::{Destination, Folder, Key};
use turnhouse_protocol::{
    ModelId,
    api::{EndpointInfo, Environment, KeySource},
    extension::Endpoint,
};

use crate::config::{
    Config, Provider,
    built_in::{HUB, LOCAL, OLLAMA_HOST},
};

const OLLAMA_PORT: u16 = 11434;
const CA_VARIABLE: &str = "SSL_CERT_FILE";

pub(crate) struct Endpoints<'a> {
    pub(crate) config: Arc<Config>,
    pub(crate) client: Option<&'a Environment>,
    pub(crate) daemon: &'a Environment,
}

/// What an environment says of one provider.
#[derive(Default)]
struct Exported<'a> {
    key: Option<(&'a str, KeySource)>,
    base_url: Option<String>,
}

impl Endpoints<'_> {
    pub(crate) fn model(&self, id: ModelId) -> Model {
        let provider = self.config.provider(id.plugin(), id.provider());
        let mut destination = self.destination(id.plugin(), id.provider());
        if (id.plugin(), id.provider()) == (LOCAL, "dir") {
            destination.folder = Path::new(id.model()).canonicalize().ok().map(Folder::Model);
        }
        Model {
            destination,
            price: self.config.prices.get(&id).copied(),
            overrides: self.config.models.get(&id).copied().unwrap_or_default(),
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
        endpoint.api_key = exported.key.map(|(key, _)| key.to_owned());
        endpoint.proxy = self.proxy(provider, &endpoint.base_url);
        endpoint.connect_timeout_ms =
            provider.setting(|it| &it.connect_ms).map(|ms| ms.duration().as_millis() as u64);
        endpoint.options = provider.entry.as_ref().map(|it| it.options.clone()).unwrap_or_default();
        let folder = (plugin == LOCAL).then(|| self.hub_cache(name, &mut endpoint)).flatten();
        let ca_file = provider.setting(|it| &it.ca_file).map(|file| file.path.clone());
        Destination {
            key: self.key_at_the_call(provider, &exported),
            ca_file: ca_file.or_else(|| self.certificates(&endpoint.base_url)),
            endpoint: Some(endpoint),
            folder,
        }
    }

    pub(crate) fn describe(&self, provider: &Provider) -> EndpointInfo {
        let mut info = EndpointInfo::default();
        (info.id, info.built_in) = (provider.id(), provider.entry.is_none());
        info.api_key_env.clone_from(&provider.variables.key);
        let exported = self.exported(provider);
        info.key_source = match self.key_at_the_call(provider, &exported) {
            Some(Key::File(_)) => Some(KeySource::File),
            Some(Key::Command { .. }) => Some(KeySource::Command),
            _ => exported.key.map(|(_, source)| source),
        };
        info
    }

    /// Both come from one environment, so that one's key never goes to the other's URL.
    fn exported(&self, provider: &Provider) -> Exported<'_> {
        let sources = [(self.client, KeySource::Client), (Some(self.daemon), KeySource::Daemon)];
        let exported = sources.into_iter().find_map(|(env, source)| {
            let env = env?;
            let get = |name: &str| env.get(name).map(str::trim).filter(|value| !value.is_empty());
            let key = provider.variables.key.as_deref().and_then(get).map(|key| (key, source));
            let base_url = provider.variables.url.and_then(|name| match name {
                OLLAMA_HOST => get(name).map(ollama_url),
                _ => get(name).map(str::to_owned),
            });
            (key.is_some() || base_url.is_some()).then_some(Exported { key, base_url })
        });
        exported.unwrap_or_default()
    }

    fn key_at_the_call(&self, provider: &Provider, exported: &Exported<'_>) -> Option<Key> {
        if let Some(file) = provider.setting(|it| &it.api_key_file) {
            return Some(Key::File(file.path.clone()));
        }
        if let Some(words) = provider.setting(|it| &it.api_key_command) {
            return Some(Key::Command { words: words.0.clone(), env: self.env().clone() });
        }
        let is_missing =
            provider.needs_key && exported.key.is_none() && exported.base_url.is_none();
        provider.variables.key.clone().filter(|_| is_missing).map(Key::Missing)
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

    fn env(&self) -> &Environment {
        self.client.unwrap_or(self.daemon)
    }
}

/// A turn's variables over its session's. A provider's key and address are taken as a pair, so
/// that one's key never goes to the other's address.
pub(crate) fn overlaid(config: &Config, session: &Environment, turn: &Environment) -> Environment {
    let pairs = config.providers.iter().map(|it| [it.variables.key.as_deref(), it.variables.url]);
    let is_set = |name: &Option<&str>| name.is_some_and(|name| turn.get(name).is_some());
    let replaced: Vec<_> =
        pairs.filter(|pair| pair.iter().any(is_set)).flatten().flatten().collect();
    session.iter().filter(|(name, _)| !replaced.contains(name)).chain(turn.iter()).collect()
}

/// The variable is also what the server listens on, so it may lack a scheme, a host or a port.
fn ollama_url(host: &str) -> String {
    let host = host.trim_end_matches('/');
    let host =
        host.strip_prefix("0.0.0.0").map_or(host.to_owned(), |rest| format!("127.0.0.1{rest}"));
    let has_port = host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    match host {
        _ if host.contains("://") => format!("{host}/v1"),
        _ if host.starts_with(':') => format!("http://127.0.0.1{host}/v1"),
        _ if has_port => format!("http://{host}/v1"),
        _ => format!("http://{host}:{OLLAMA_PORT}/v1"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ollama_host_takes_the_forms_that_ollama_does() {
        for (host, url) in [
            ("0.0.0.0", "http://127.0.0.1:11434/v1"),
            (":9", "http://127.0.0.1:9/v1"),
            ("box:9", "http://box:9/v1"),
            ("[::1]", "http://[::1]:11434/v1"),
            ("https://box/", "https://box/v1"),
        ] {
            assert_eq!(ollama_url(host), url);
        }
    }
}
