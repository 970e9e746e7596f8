//! The user's own proxy, which Turnhouse's goes through.

use std::io;

use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::{
    io::{AsyncWriteExt, BufReader},
    net::TcpStream,
};
use tokio_socks::tcp::Socks5Stream;
use tokio_util::either::Either;
use turnhouse_gate::trust::HostPort;
use turnhouse_protocol::api::Environment;

use crate::{head::read_lines, pump::Stream, tls};

const SOCKS_PORT: u16 = 1080;

/// Which proxy, if any, leads to each host.
#[derive(Default)]
pub struct Upstream {
    http: Option<String>,
    https: Option<String>,
    no_proxy: String,
}

/// One proxy.
pub(crate) struct Hop(Intercept);

impl Upstream {
    /// As the usual variables say. To a proxy, loopback is another machine, so that is never sent there.
    pub fn of(env: &Environment) -> Self {
        let variable = |name: &str| env.get(name).or_else(|| env.get(&name.to_uppercase()));
        let proxy = |name| variable(name).or_else(|| variable("all_proxy")).map(str::to_owned);
        let no_proxy = format!("localhost,127.0.0.0/8,::1,{}", variable("no_proxy").unwrap_or(""));
        Self { http: proxy("http_proxy"), https: proxy("https_proxy"), no_proxy }
    }

    pub(crate) fn for_all(proxy: Option<String>) -> Self {
        Self { http: proxy.clone(), https: proxy, no_proxy: String::new() }
    }

    /// A proxy that cannot be understood is an error, so that nothing goes around it.
    pub(crate) fn toward(&self, to: &HostPort, is_plain_http: bool) -> io::Result<Option<Hop>> {
        let Some(proxy) = (if is_plain_http { &self.http } else { &self.https }) else {
            return Ok(None);
        };
        let url: Uri = format!("http://{to}").parse().map_err(io::Error::other)?;
        if Matcher::builder()
            .all("http://proxy")
            .no(&self.no_proxy)
            .build()
            .intercept(&url)
            .is_none()
        {
            return Ok(None);
        }
        let hop = Matcher::builder().all(proxy).build().intercept(&url).map(Hop);
        match hop.filter(|hop| matches!(hop.scheme(), "http" | "https" | "socks5" | "socks5h")) {
            None => Err(io::Error::other(
                "your proxy's URL must start with http://, https://, socks5:// or socks5h://",
            )),
            hop => Ok(hop),
        }
    }
}

impl Hop {
    /// Whether it takes a plain HTTP request as it is, with no tunnel.
    pub(crate) fn speaks_http(&self) -> bool {
        self.scheme().starts_with("http")
    }

    pub(crate) fn login(&self) -> Option<&http::HeaderValue> {
        self.0.basic_auth()
    }

    pub(crate) async fn connect(&self) -> io::Result<Stream> {
        let stream = Either::Left(self.dial().await?);
        if self.scheme() == "https" {
            tls::secure(stream, self.host(), None).await
        } else {
            Ok(stream)
        }
    }

    pub(crate) async fn tunnel(&self, to: &HostPort) -> io::Result<Stream> {
        if !self.speaks_http() {
            let (stream, target) = (self.dial().await?, (to.host(), to.port));
            let tunnel = match self.0.raw_auth() {
                Some((user, password)) => {
                    Socks5Stream::connect_with_password_and_socket(stream, target, user, password)
                        .await
                }
                None => Socks5Stream::connect_with_socket(stream, target).await,
            };
            return Ok(Either::Left(tunnel.map_err(io::Error::other)?.into_inner()));
        }
        let mut stream = self.connect().await?;
        let login = self.login().and_then(|login| login.to_str().ok());
        let login =
            login.map(|login| format!("proxy-authorization: {login}\r\n")).unwrap_or_default();
        stream
            .write_all(format!("CONNECT {to} HTTP/1.1\r\nhost: {to}\r\n{login}\r\n").as_bytes())
            .await?;
        // A byte at a time, since the server may speak first.
        let answer = read_lines(BufReader::with_capacity(1, &mut stream)).await?;
        match String::from_utf8_lossy(&answer)
            .split(' ')
            .nth(1)
            .and_then(|status| status.trim().parse().ok())
        {
            Some(200..300) => Ok(stream),
            status => {
                Err(io::Error::other(format!("your proxy answered {}", status.unwrap_or(0_u16))))
            }
        }
    }

    async fn dial(&self) -> io::Result<TcpStream> {
        let usual = match self.scheme() {
            "http" => 80,
            "https" => 443,
            _ => SOCKS_PORT,
        };
        let stream =
            TcpStream::connect((self.host(), self.0.uri().port_u16().unwrap_or(usual))).await;
        let stream = stream.map_err(|error| io::Error::other(format!("your proxy: {error}")))?;
        stream.set_nodelay(true).map(|()| stream)
    }

    fn scheme(&self) -> &str {
        self.0.uri().scheme_str().unwrap_or_default()
    }

    fn host(&self) -> &str {
        self.0.uri().host().unwrap_or_default().trim_matches(['[', ']'])
    }
}
