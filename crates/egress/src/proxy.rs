//! One sandbox's HTTP proxy.

use std::sync::Arc;

use http::{Uri, header};
use tokio::{io::AsyncWriteExt, net::TcpStream, sync::Semaphore};
use tokio_util::sync::{CancellationToken, DropGuard};
use turnhouse_gate::trust::HostPort;
use turnhouse_process::{
    Dial,
    sandbox::{Listener, Localhost, PROXY},
};

use crate::{
    dialing,
    error::RequestError,
    gatekeeper::{Gatekeeper, Pass},
    head::Head,
    pump::{self, Stream},
    upstream::Upstream,
};

/// Each takes six descriptors. More wait.
const MAX_CONNECTIONS: usize = 256;

/// Serves the connections of one process tree. Dropping it ends them all.
pub struct Proxy {
    shared: Arc<Shared>,
    ended: DropGuard,
}

struct Shared {
    keeper: Arc<dyn Gatekeeper>,
    upstream: Upstream,
    localhost: Option<Localhost>,
    places: Semaphore,
}

/// A connection that has been made, and what is to be sent on it.
struct Outbound {
    server: Stream,
    pass: Pass,
    first: Vec<u8>,
    /// Set if the server is a proxy itself, where a second request could be for any host.
    most_bytes_after: Option<u64>,
}

/// Such as `HTTPS_PROXY` and `npm_config_https-proxy`, but not `GOPROXY`, which names a registry.
pub fn is_proxy_variable(name: &str) -> bool {
    name.to_lowercase().strip_suffix("proxy").is_some_and(|start| start.ends_with(['_', '-']))
}

/// The variables that send a program to its proxy, for all hosts but those in `no_proxy`.
pub fn proxy_variables(no_proxy: &str) -> Vec<(String, String)> {
    let url = format!("http://{PROXY}");
    let usual =
        [("http_proxy", &*url), ("https_proxy", &url), ("all_proxy", &url), ("no_proxy", no_proxy)];
    let both_cases = usual.into_iter().flat_map(|(name, value)| {
        [name.to_owned(), name.to_uppercase()].map(|name| (name, value.to_owned()))
    });
    both_cases.chain([("NODE_USE_ENV_PROXY".into(), "1".into())]).collect()
}

impl Proxy {
    /// The servers of `localhost` are reached without asking `keeper`, since nothing leaves the sandbox.
    pub fn new(
        keeper: Arc<dyn Gatekeeper>,
        upstream: Upstream,
        localhost: Option<Localhost>,
    ) -> Self {
        let shared =
            Shared { keeper, upstream, localhost, places: Semaphore::new(MAX_CONNECTIONS) };
        Self { shared: shared.into(), ended: CancellationToken::new().drop_guard() }
    }

    /// A dial to the proxy's address is read as HTTP. Any other is taken as a tunnel to its address.
    pub fn serve(&self, dial: Dial) {
        let shared = self.shared.clone();
        tokio::spawn(self.ended.token().clone().run_until_cancelled_owned(async move {
            let _place = shared.places.acquire().await;
            let _ = if dial.to == PROXY {
                shared.answer(dial).await
            } else {
                shared.bridge(dial).await
            };
        }));
    }
}

impl Shared {
    async fn bridge(&self, dial: Dial) -> std::io::Result<()> {
        let connected = dialing::connect(&*self.keeper, &dial.to.into(), None).await;
        let Ok((server, mut pass)) = connected.inspect_err(|error| error.tell(&*self.keeper))
        else {
            return Ok(());
        };
        pump::both_ways(dial.intercept().await?, server, &[], &mut pass.traffic).await
    }

    async fn answer(&self, dial: Dial) -> std::io::Result<()> {
        let mut client = dial.intercept().await?;
        match self.open(&mut client).await {
            Ok(Outbound { server, mut pass, first, most_bytes_after }) => match most_bytes_after {
                Some(more) => {
                    pump::one_request(client, server, &first, more, &mut pass.traffic).await
                }
                None => pump::both_ways(client, server, &first, &mut pass.traffic).await,
            },
            Err(error) => {
                error.tell(&*self.keeper);
                error.send_to(client).await;
                Ok(())
            }
        }
    }

    async fn open(&self, client: &mut TcpStream) -> Result<Outbound, RequestError> {
        let head = Head::read(client).await?;
        if head.method != "CONNECT" {
            return self.forward(head).await;
        }
        let to = HostPort::try_from(head.target)
            .map_err(|_| RequestError::Malformed("CONNECT takes HOST:PORT"))?;
        let (server, pass) = self.connect(&to, false).await?;
        let established = client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await;
        established.map_err(RequestError::unreachable(&to))?;
        Ok(Outbound { server, pass, first: head.rest, most_bytes_after: None })
    }

    /// For a request in plain HTTP, which has its whole URL.
    async fn forward(&self, mut head: Head) -> Result<Outbound, RequestError> {
        let invalid = || RequestError::Malformed("a proxy takes CONNECT, or a whole http:// URL");
        let url = head
            .target
            .parse::<Uri>()
            .ok()
            .filter(|url| url.scheme_str() == Some("http"))
            .ok_or_else(invalid)?;
        let to = HostPort::of_url(&head.target).ok_or_else(invalid)?;
        // From what was admitted, so that no other reader can find another host in it.
        let authority = to.to_string();
        let authority = authority.strip_suffix(":80").unwrap_or(&authority);
        head.address_to(authority)?;
        head.target = url.path_and_query().map_or("/", |path| path.as_str()).to_owned();

        let unreachable = RequestError::unreachable(&to);
        let hop =
            self.upstream.toward(&to, true).map_err(&unreachable)?.filter(|hop| hop.speaks_http());
        let Some((hop, length)) = hop.zip(head.body_bytes()) else {
            let (server, pass) = self.connect(&to, true).await?;
            return Ok(Outbound { server, pass, first: head.into_bytes(), most_bytes_after: None });
        };
        let pass = dialing::admit(&*self.keeper, &to).await?;
        let server = dialing::in_time(hop.connect()).await.map_err(&unreachable)?;
        head.target = format!("http://{authority}{}", head.target);
        head.headers.extend(hop.login().map(|login| (header::PROXY_AUTHORIZATION, login.clone())));
        head.rest.truncate(length.try_into().unwrap_or(usize::MAX));
        let more = length - head.rest.len() as u64;
        Ok(Outbound { server, pass, first: head.into_bytes(), most_bytes_after: Some(more) })
    }

    async fn connect(
        &self,
        to: &HostPort,
        is_plain_http: bool,
    ) -> Result<(Stream, Pass), RequestError> {
        let unreachable = RequestError::unreachable(to);
        let mut own = dialing::known_addresses(to).unwrap_or_default();
        own.retain(|address| {
            address.ip().is_loopback()
                && self
                    .localhost
                    .as_ref()
                    .is_some_and(|it| it.listener_at(*address) == Listener::Own)
        });
        if !own.is_empty() {
            return Ok((dialing::dial(own).await.map_err(unreachable)?, Pass::new(drop)));
        }
        dialing::connect(
            &*self.keeper,
            to,
            self.upstream.toward(to, is_plain_http).map_err(unreachable)?,
        )
        .await
    }
}
