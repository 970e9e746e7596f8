//! Calls to an endpoint, by a provider that never holds the endpoint's key.
//!
//! The provider is given an address on loopback, and a token in the key's place. The relay swaps the
//! two in each request, for as long as the token's [`Lease`] lasts.

use std::{
    collections::HashMap,
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use http::{HeaderName, HeaderValue};
use parking_lot::Mutex;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::OnceCell,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use turnhouse_gate::trust::HostPort;
use turnhouse_protocol::extension::Endpoint;
use url::{Position, Url};
use uuid::Uuid;

use crate::{
    dialing,
    error::RequestError,
    gatekeeper::{Denial, Gatekeeper, Pass},
    head::Head,
    pump::{self, Stream},
    tls,
    upstream::Upstream,
};

/// The key goes only in a header that is made for one. A server may echo any other.
const KEY_HEADERS: [&str; 4] = ["authorization", "x-api-key", "api-key", "x-goog-api-key"];
/// Any program on this machine can connect, and only its token tells a provider from the rest.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const AFTER_ERROR: Duration = Duration::from_millis(100);

type Loans = Arc<Mutex<HashMap<String, Arc<Loan>>>>;

/// It listens from the first time that it is needed.
#[derive(Default)]
pub struct KeyRelay {
    server: OnceCell<(SocketAddr, AbortOnDropHandle<()>)>,
    /// By token.
    loans: Loans,
}

/// Dropping it kills the token, and cuts the connections that were made with it.
pub struct Lease {
    /// What the provider is given.
    pub endpoint: Endpoint,
    token: String,
    loans: Loans,
}

struct Loan {
    endpoint: Endpoint,
    base: Url,
    to: HostPort,
    keeper: Arc<dyn Gatekeeper>,
    ended: CancellationToken,
}

#[derive(Debug, thiserror::Error)]
pub enum RelayError {
    #[error("a base_url with a login or a query cannot be relayed; put that in `headers`")]
    BaseUrl,
    #[error("the key relay cannot listen: {0}")]
    Listen(#[from] io::Error),
}

impl KeyRelay {
    /// Apart from the rest of loopback, so that `NO_PROXY` can name the relay alone.
    pub const IP: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 253);

    pub fn is_at(&self, address: SocketAddr) -> bool {
        self.server.get().is_some_and(|(own, _)| *own == address)
    }

    /// `keeper` admits each connection that is made with the token.
    pub async fn lend(
        &self,
        endpoint: Endpoint,
        keeper: Arc<dyn Gatekeeper>,
    ) -> Result<Lease, RelayError> {
        let is_bare = |url: &Url| {
            url.username().is_empty() && url.password().is_none() && url.query().is_none()
        };
        let base = Url::parse(&endpoint.base_url).ok().filter(is_bare);
        let (base, to) =
            base.zip(HostPort::of_url(&endpoint.base_url)).ok_or(RelayError::BaseUrl)?;
        let (address, _) = self.server.get_or_try_init(|| listen(self.loans.clone())).await?;
        let token = format!("turnhouse-{}", Uuid::new_v4().simple());

        let mut stand_in = Endpoint::default();
        stand_in.base_url = format!("http://{address}{}", base.path().trim_end_matches('/'));
        stand_in.api_key = Some(token.clone());
        stand_in.api_key_header.clone_from(&endpoint.api_key_header);
        stand_in.options.clone_from(&endpoint.options);
        let loan = Loan { endpoint, base, to, keeper, ended: CancellationToken::new() };
        self.loans.lock().insert(token.clone(), loan.into());
        Ok(Lease { endpoint: stand_in, token, loans: self.loans.clone() })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.loans.lock().remove(&self.token).inspect(|loan| loan.ended.cancel());
    }
}

async fn listen(loans: Loans) -> io::Result<(SocketAddr, AbortOnDropHandle<()>)> {
    let listener = TcpListener::bind((KeyRelay::IP, 0)).await?;
    let address = listener.local_addr()?;
    let accepting = tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((client, _)) => drop(tokio::spawn(serve(client, loans.clone()))),
                Err(_) => sleep(AFTER_ERROR).await,
            }
        }
    });
    Ok((address, AbortOnDropHandle::new(accepting)))
}

async fn serve(mut client: TcpStream, loans: Loans) {
    let _ = client.set_nodelay(true);
    let Ok(head) = timeout(HEAD_TIMEOUT, Head::read(&mut client)).await else { return };
    let found = head.and_then(|head| {
        let mut words =
            head.headers.values().flat_map(|value| value.to_str().ok()?.rsplit(' ').next());
        let loan = words.find_map(|word| Some((word.to_owned(), loans.lock().get(word)?.clone())));
        Ok((loan.ok_or(RequestError::DeadToken)?, head))
    });
    match found {
        Ok(((token, loan), head)) => {
            loan.ended.run_until_cancelled(loan.relay(client, head, &token)).await;
        }
        Err(error) => drop(timeout(HEAD_TIMEOUT, error.send_to(client)).await),
    }
}

impl Loan {
    async fn relay(&self, client: TcpStream, mut head: Head, token: &str) {
        let opened = async {
            self.sign(&mut head, token)?;
            self.connect().await
        };
        match opened.await {
            Ok((server, mut pass)) => {
                drop(pump::both_ways(client, server, &head.into_bytes(), &mut pass.traffic).await)
            }
            Err(error) => {
                error.tell(&*self.keeper);
                error.send_to(client).await
            }
        }
    }

    fn sign(&self, head: &mut Head, token: &str) -> Result<(), RequestError> {
        let url = beneath(&self.base, &head.target)
            .filter(|_| !["TRACE", "CONNECT"].contains(&&*head.method.to_uppercase()));
        let url = url
            .ok_or_else(|| Denial("the token is good only for requests beneath base_url".into()))?;
        head.target = url[Position::BeforePath..Position::AfterQuery].to_owned();
        head.address_to(url.authority())?;

        let Endpoint { api_key, api_key_header, headers, .. } = &self.endpoint;
        let invalid =
            || Denial("the endpoint's key, or one of its headers, cannot be sent in HTTP".into());
        for name in api_key_header.as_deref().map_or(KEY_HEADERS.to_vec(), |name| vec![name]) {
            let Some(value) =
                head.headers.get(name).and_then(|value| value.to_str().ok()?.strip_suffix(token))
            else {
                continue;
            };
            match api_key {
                Some(key) if matches!(value, "" | "Bearer ") => {
                    let signed =
                        HeaderValue::try_from(format!("{value}{key}")).map_err(|_| invalid())?;
                    head.headers.insert(name.parse::<HeaderName>().map_err(|_| invalid())?, signed);
                }
                _ => drop(head.headers.remove(name)),
            }
        }
        for (name, value) in headers {
            head.headers.insert(
                name.parse::<HeaderName>().map_err(|_| invalid())?,
                value.parse().map_err(|_| invalid())?,
            );
        }
        Ok(())
    }

    async fn connect(&self) -> Result<(Stream, Pass), RequestError> {
        let Self { endpoint, base, to, keeper, .. } = self;
        let unreachable = RequestError::unreachable(to);
        let hop =
            Upstream::for_all(endpoint.proxy.clone()).toward(to, false).map_err(&unreachable)?;
        let (server, pass) = dialing::connect(&**keeper, to, hop).await?;
        if base.scheme() == "http" {
            return Ok((server, pass));
        }
        Ok((
            dialing::in_time(tls::secure(server, to.host(), endpoint.ca_pem.clone()))
                .await
                .map_err(unreachable)?,
            pass,
        ))
    }
}

/// The URL of a request for `target`, unless that leads out of `base`.
fn beneath(base: &Url, target: &str) -> Option<Url> {
    let url = base.join(target).ok().filter(|url| url.origin() == base.origin())?;
    let rest = url.path().strip_prefix(base.path().trim_end_matches('/'))?;
    // Some servers decode a path before they resolve it.
    let may_climb = rest.to_lowercase().replace("%2e", ".").contains("..");
    ((rest.is_empty() || rest.starts_with('/'))
        && !may_climb
        && url.authority() == base.authority())
    .then_some(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_stays_beneath_the_base_url() {
        let base = Url::parse("https://api.example.com/v1/").unwrap();
        assert_eq!(
            beneath(&base, "/v1/chat?a=1").unwrap().as_str(),
            "https://api.example.com/v1/chat?a=1"
        );
        for target in [
            "/v10",
            "/v1/../keys",
            "/v1/%2e%2e/keys",
            "/v1/..%2fkeys",
            "//other.com/v1/",
            "https://u@api.example.com/v1/",
        ] {
            assert_eq!(beneath(&base, target), None, "{target}");
        }
    }
}
