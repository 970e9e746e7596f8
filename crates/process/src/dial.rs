//! The daemon's side of a connection that a confined child wants to make.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use tokio::{
    net::{TcpListener, TcpStream},
    time::timeout,
};

use crate::{child::Control, lifeline::Order};

/// The caller may have been killed while it waited.
const PATIENCE: Duration = Duration::from_secs(5);

/// A child's `connect` to an address on loopback, which waits for an answer. Dropping this denies it.
pub struct Dial {
    pub to: SocketAddr,
    from: u16,
    /// None once it is answered.
    pending: Option<(u64, Control)>,
}

impl Dial {
    pub(crate) fn new(id: u64, to: SocketAddr, from: u16, control: Control) -> Self {
        Self { to, from, pending: Some((id, control)) }
    }

    /// Lets it reach the address that it asked for.
    pub fn allow(mut self) {
        self.answer(Some(self.to));
    }

    /// Connects it to this process instead. No port stays open, and no other program can take its place.
    pub async fn intercept(mut self) -> io::Result<TcpStream> {
        let loopback: IpAddr = match self.to {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        };
        let listener = TcpListener::bind((loopback, 0)).await?;
        self.answer(Some(listener.local_addr()?));
        loop {
            let (stream, peer) = timeout(PATIENCE, listener.accept()).await??;
            if (peer.ip(), peer.port()) == (loopback, self.from) {
                stream.set_nodelay(true)?;
                return Ok(stream);
            }
        }
    }

    fn answer(&mut self, to: Option<SocketAddr>) {
        if let Some((dial, control)) = self.pending.take() {
            control.send(&Order::Connect { dial, to });
        }
    }
}

impl Drop for Dial {
    fn drop(&mut self) {
        self.answer(None);
    }
}
