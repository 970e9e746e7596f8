//! Where a call goes, and whose key and proxy it uses.

use hyper_util::client::proxy::matcher::Matcher;
use turnhouse_protocol::{
    api::{EndpointInfo, Environment, KeySource},
    extension::Endpoint,
};

use crate::config::{Config, Name, Provider};

pub(crate) struct Endpoints<'a> {
    pub(crate) config: &'a Config,
    pub(crate) client: Option<&'a Environment>,
    pub(crate) daemon: &'a Environment,
}

impl Endpoints<'_> {
    /// Only the plugin that an entry names gets that entry's endpoint, and so its key.
    pub(crate) fn resolve(&self, plugin: &str, provider: &str) -> Option<Endpoint> {
        let entry = self.config.providers.get(&Name(provider.to_owned()))?;
        (entry.plugin.0 == plugin).then(|| {
            let mut endpoint = Endpoint::default();
            endpoint.base_url.clone_from(&entry.base_url.0);
            endpoint.api_key = self.key(entry).map(|(key, _)| key.to_owned());
            endpoint.proxy = self.proxy(&entry.base_url.0);
            endpoint
        })
    }

    pub(crate) fn describe(&self) -> Vec<EndpointInfo> {
        let describe = |(Name(name), entry): (&Name, &Provider)| {
            let mut info = EndpointInfo::default();
            info.id = format!("{}:{name}", entry.plugin.0);
            info.api_key_env = entry.api_key_env.as_ref().map(|variable| variable.0.clone());
            info.key_source = self.key(entry).map(|(_, source)| source);
            info
        };
        self.config.providers.iter().map(describe).collect()
    }

    fn key(&self, entry: &Provider) -> Option<(&str, KeySource)> {
        let name = &entry.api_key_env.as_ref()?.0;
        let sources = [(self.client, KeySource::Client), (Some(self.daemon), KeySource::Daemon)];
        sources.into_iter().find_map(|(env, source)| {
            Some((env?.get(name).map(str::trim).filter(|key| !key.is_empty())?, source))
        })
    }

    /// A client that sent an environment with no proxy in it means to use none.
    fn proxy(&self, url: &str) -> Option<String> {
        let env = self.client.unwrap_or(self.daemon);
        let variable = |name: &str| env.get(name).or_else(|| env.get(&name.to_uppercase()));
        let url: http::Uri = url.parse().ok()?;
        let proxy =
            variable(&format!("{}_proxy", url.scheme_str()?)).or_else(|| variable("all_proxy"))?;
        // Only the exemptions are asked of the matcher, which would drop a proxy it cannot parse
        // and so send the call around it.
        let exemptions =
            Matcher::builder().all("http://proxy").no(variable("no_proxy").unwrap_or(""));
        exemptions.build().intercept(&url).map(|_| proxy.to_owned())
    }
}
