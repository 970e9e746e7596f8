use std::time::Duration;

use reqwest::{
    Certificate, Client, ClientBuilder, Proxy,
    header::{HeaderMap, HeaderName, HeaderValue},
};
use turnhouse_sdk::{Error, protocol::extension::Endpoint};

use crate::Failure;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// A client with the endpoint's proxy, certificates and patience, and none from the environment.
pub fn client_builder(endpoint: &Endpoint) -> Result<ClientBuilder, Error> {
    let mut builder = Client::builder()
        .user_agent(concat!("turnhouse/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(endpoint.connect_timeout_ms.map_or(CONNECT_TIMEOUT, Duration::from_millis))
        .no_proxy();
    if let Some(proxy) = &endpoint.proxy {
        builder =
            builder.proxy(Proxy::all(proxy).map_err(|_| Error::new("the proxy is not a URL"))?);
    }
    if let Some(pem) = &endpoint.ca_pem {
        let certificates =
            Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|all| !all.is_empty());
        builder = builder.tls_certs_merge(certificates.ok_or_else(|| {
            Error::new("the file that ca_file or SSL_CERT_FILE names holds no PEM certificate")
        })?);
    }
    Ok(builder)
}

/// The headers that the user has given the endpoint.
pub fn custom_headers(endpoint: &Endpoint) -> Result<HeaderMap, Failure> {
    endpoint.headers.iter().map(|(name, value)| secret_header(name, value)).collect()
}

pub(crate) fn secret_header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), Failure> {
    let parsed = name.parse().ok().zip(HeaderValue::from_str(value).ok());
    let (name, mut value) = parsed.ok_or_else(|| Failure::Header(name.to_owned()))?;
    value.set_sensitive(true);
    Ok((name, value))
}
