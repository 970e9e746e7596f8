use std::{io, sync::Arc};

use rustls_platform_verifier::Verifier;
use tokio_rustls::{
    TlsConnector,
    rustls::{
        ClientConfig,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, ServerName, pem::PemObject},
    },
};
use tokio_util::either::Either;

use crate::pump::Stream;

/// Starts TLS with `host`. It trusts the system's roots, and those in `ca_pem`.
pub(crate) async fn secure(
    stream: Stream,
    host: &str,
    ca_pem: Option<String>,
) -> io::Result<Stream> {
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    // It reads the system's roots from disk.
    let config = tokio::task::spawn_blocking(move || config(&ca_pem.unwrap_or_default())).await??;
    Ok(Either::Right(Box::new(TlsConnector::from(Arc::new(config)).connect(name, stream).await?)))
}

fn config(ca_pem: &str) -> io::Result<ClientConfig> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let roots = CertificateDer::pem_slice_iter(ca_pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    let verifier =
        Verifier::new_with_extra_roots(roots.map_err(io::Error::other)?, provider.clone());
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(io::Error::other)?.dangerous();
    Ok(builder
        .with_custom_certificate_verifier(Arc::new(verifier.map_err(io::Error::other)?))
        .with_no_client_auth())
}
