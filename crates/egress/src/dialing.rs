//! From a host to a connection: the gate first, then one lookup, and then the address that was checked.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use futures_util::future::select_ok;
use tokio::{
    net::{TcpStream, lookup_host},
    time::{sleep, timeout},
};
use tokio_util::either::Either;
use turnhouse_gate::trust::HostPort;

use crate::{
    addresses::is_private,
    error::RequestError,
    gatekeeper::{Gatekeeper, Pass, Wanted},
    pump::Stream,
    upstream::Hop,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long each address has before the next is tried beside it.
const STAGGER: Duration = Duration::from_millis(250);

/// Asks about the host as it was written. Even a lookup tells a name server something, so this is first.
pub(crate) async fn admit(keeper: &dyn Gatekeeper, to: &HostPort) -> Result<Pass, RequestError> {
    let is_private = known_addresses(to).is_some_and(|addresses| is_private(addresses[0].ip()));
    Ok(keeper.admit(Wanted { to: to.clone(), is_private }).await?)
}

/// Through `hop` if there is one, which then looks the name up itself.
pub(crate) async fn connect(
    keeper: &dyn Gatekeeper,
    to: &HostPort,
    hop: Option<Hop>,
) -> Result<(Stream, Pass), RequestError> {
    let mut pass = admit(keeper, to).await?;
    let unreachable = RequestError::unreachable(to);
    if let Some(hop) = hop {
        return Ok((in_time(hop.tunnel(to)).await.map_err(unreachable)?, pass));
    }
    let addresses = match known_addresses(to) {
        Some(addresses) => addresses,
        None => {
            let found = in_time(lookup_host((to.host(), to.port))).await.map_err(&unreachable)?;
            let (private, public): (Vec<_>, Vec<_>) =
                found.partition(|address| is_private(address.ip()));
            match private.iter().min_by_key(|address| address.is_ipv6()) {
                // Whoever owns a name can point it anywhere, so the address needs leave of its own.
                Some(address) if public.is_empty() => {
                    pass = admit(keeper, &(*address).into()).await?;
                    vec![*address]
                }
                _ => public,
            }
        }
    };
    Ok((dial(addresses).await.map_err(unreachable)?, pass))
}

/// The addresses of a host that needs no lookup.
pub(crate) fn known_addresses(to: &HostPort) -> Option<Vec<SocketAddr>> {
    let ips = match to.host() {
        "localhost" => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
        host => vec![host.parse().ok()?],
    };
    Some(ips.into_iter().map(|ip| SocketAddr::new(ip, to.port)).collect())
}

/// The first of them to answer.
pub(crate) async fn dial(addresses: Vec<SocketAddr>) -> io::Result<Stream> {
    if addresses.is_empty() {
        return Err(io::ErrorKind::HostUnreachable.into());
    }
    let attempts = (0..).zip(addresses).map(|(place, address)| {
        Box::pin(async move {
            if place > 0 {
                sleep(STAGGER * place).await;
            }
            TcpStream::connect(address).await
        })
    });
    let (stream, _) = in_time(select_ok(attempts)).await?;
    stream.set_nodelay(true).map(|()| Either::Left(stream))
}

pub(crate) async fn in_time<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(CONNECT_TIMEOUT, work).await?
}
