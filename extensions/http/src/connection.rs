use std::time::Duration;

use reqwest::{Certificate, Client, ClientBuilder, Proxy};
use turnhouse_sdk::{Error, protocol::extension::Endpoint};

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
