//! What one environment says of one provider.

use std::collections::BTreeMap;

use turnhouse_host::DestinationError;
use turnhouse_protocol::api::{Environment, KeySource};

use crate::config::{Provider, built_in::OLLAMA_HOST};

const OLLAMA_PORT: u16 = 11434;

/// All of it comes from one environment, so that one's secrets never go to another's address.
#[derive(Default)]
pub(super) struct Exported<'a> {
    env: Option<&'a Environment>,
    pub(super) key: Option<ExportedKey<'a>>,
    pub(super) base_url: Option<String>,
}

pub(super) struct ExportedKey<'a> {
    pub(super) variable: &'a str,
    pub(super) value: &'a str,
    pub(super) source: KeySource,
    /// If it does not go in the API's own.
    pub(super) header: Option<&'static str>,
}

pub(super) fn filled<'a>(env: &'a Environment, name: &str) -> Option<&'a str> {
    env.get(name).map(str::trim).filter(|value| !value.is_empty())
}

impl<'a> Exported<'a> {
    /// None if it has none of the provider's variables.
    pub(super) fn by(
        env: &'a Environment,
        source: KeySource,
        provider: &'a Provider,
    ) -> Option<Self> {
        let variables = &provider.variables;
        variables.all().find_map(|name| filled(env, name))?;
        let keys =
            [(variables.key.as_deref(), None), (variables.sign_in.token, Some("Authorization"))];
        let key = keys.into_iter().find_map(|(variable, header)| {
            let variable = variable?;
            Some(ExportedKey { variable, value: filled(env, variable)?, source, header })
        });
        let base_url = variables.url.and_then(|name| match name {
            OLLAMA_HOST => filled(env, name).map(ollama_url),
            _ => filled(env, name).map(str::to_owned),
        });
        Some(Self { env: Some(env), key, base_url })
    }

    pub(super) fn headers(
        &self,
        provider: &Provider,
    ) -> Result<BTreeMap<String, String>, DestinationError> {
        let sign_in = provider.variables.sign_in;
        let value_of = |variable| filled(self.env?, variable);
        let mut headers = BTreeMap::new();
        for (name, variable) in sign_in.headers {
            headers.extend(value_of(variable).map(|value| (name.to_string(), value.to_owned())));
        }
        let Some(variable) = sign_in.header_list else { return Ok(headers) };
        for line in
            value_of(variable).unwrap_or_default().lines().filter(|it| !it.trim().is_empty())
        {
            let (name, value) = (line.split_once(':'))
                .filter(|(name, _)| name.trim().parse::<http::HeaderName>().is_ok())
                .ok_or(DestinationError::HeaderList(variable))?;
            headers.insert(name.trim().to_owned(), value.trim().to_owned());
        }
        Ok(headers)
    }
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
