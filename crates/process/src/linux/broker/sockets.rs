//! The fence of [`Network::Brokered`]: a TCP socket is tied to loopback, and is connected only to one
//! of the sandbox's own servers, or where the daemon says.
//!
//! A call on a Unix socket is left to the kernel where Landlock judges it. The child could swap in
//! another socket meanwhile, but Landlock refuses it every TCP and UDP address.

use std::{
    ffi::OsStr,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use rustix::{fs::OFlags, io::Errno, net::netlink::SocketAddrNetlink};
use socket2::{Domain, SockAddr, Socket, Type};

use super::{Broker, BrokerError, Brokered, Resolution, caller::Caller};
use crate::{
    linux::{Listener, Localhost, since},
    sandbox::{Network, PROXY},
};

const LOOPBACK_DEVICE: &[u8] = b"lo";
const DNS: u16 = 53;
/// The size of `sockaddr_storage`.
const MAX_ADDRESS_BYTES: usize = 128;

impl Broker {
    pub(super) fn connect(&self, caller: &Caller<'_>) -> Brokered {
        let (socket, address) = arguments(caller)?;
        if socket.domain()? == Domain::UNIX {
            return self.connect_unix(caller, &socket, &address);
        }
        let dialed = on_this_machine(ip_address(&address)?);
        if socket.r#type()? != Type::STREAM {
            // Programs also connect one only to learn their own address, and do without.
            return Err(if dialed.port() == DNS {
                denied("a DNS lookup (the only way out is $HTTPS_PROXY)".into())
            } else {
                Errno::NETUNREACH.into()
            });
        }
        if !dialed.ip().is_loopback() {
            return Err(denied(format!(
                "a direct connection to {dialed} (the only way out is $HTTPS_PROXY)"
            )));
        }
        tie_to_loopback(&socket)?;
        let localhost = self.localhost().filter(|_| dialed != PROXY);
        let to = match localhost.map_or(Listener::Foreign, |it| it.listener_at(dialed)) {
            Listener::Nobody => return Err(Errno::CONNREFUSED.into()),
            Listener::Own => dialed,
            // A socket that is asked again how its connection went is not a new connection.
            Listener::Foreign if socket.peer_addr().is_ok() => return Err(Errno::ISCONN.into()),
            // The daemon knows what it has denied.
            Listener::Foreign => {
                self.uplink.dial(caller.call.id, dialed, own_port(&socket)?).ok_or(Errno::ACCESS)?
            }
        };
        socket.connect(&in_family_of(&socket, to)?)?;
        Ok(Resolution::Done(0))
    }

    pub(super) fn bind(&self, caller: &Caller<'_>) -> Brokered {
        let (socket, address) = arguments(caller)?;
        match socket.domain()? {
            Domain::UNIX => return Ok(Resolution::Continue),
            // To list the interfaces, which needs no particular address.
            domain if domain == libc::AF_NETLINK.into() => {
                rustix::net::bind(&socket, &SocketAddrNetlink::new(0, 0))?
            }
            _ if socket.r#type()? != Type::STREAM => return Err(denied("listening on UDP".into())),
            _ => {
                tie_to_loopback(&socket)?;
                socket.bind(&ip_address(&address)?.into())?;
            }
        }
        Ok(Resolution::Done(0))
    }

    pub(super) fn listen(&self, caller: &Caller<'_>) -> Brokered {
        let [number, backlog, ..] = caller.call.data.args;
        let socket = Socket::from(caller.descriptor(number)?);
        if let Some(bound) = socket.local_addr()?.as_socket() {
            let localhost = self.localhost().ok_or_else(|| denied("listening on a port".into()))?;
            tie_to_loopback(&socket)?;
            // It would get a share of that service's clients.
            let is_taken =
                |ip: IpAddr| localhost.listener_at((ip, bound.port()).into()) == Listener::Foreign;
            let addresses =
                [bound.ip().to_canonical(), Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
            if socket.reuse_port()? && addresses.into_iter().any(is_taken) {
                return Err(Errno::ADDRINUSE.into());
            }
            localhost.add(&socket)?;
        }
        socket.listen(backlog as i32)?;
        Ok(Resolution::Done(0))
    }

    fn connect_unix(&self, caller: &Caller<'_>, socket: &Socket, address: &[u8]) -> Brokered {
        if self.landlock_abi >= since::UNIX_SOCKETS {
            return Ok(Resolution::Continue);
        }
        // An abstract name begins with a zero, and belongs to no folder.
        let name = address.get(2..).and_then(|name| name.split(|byte| *byte == 0).next());
        let name = name.filter(|name| !name.is_empty()).ok_or(Errno::PERM)?;
        let file = caller.pin(
            libc::AT_FDCWD,
            Some(Path::new(OsStr::from_bytes(name))),
            OFlags::empty(),
        )?;
        if !file.is_within(&self.own) {
            return Err(Errno::ACCESS.into());
        }
        socket.connect(&SockAddr::unix(&file.handle)?)?;
        Ok(Resolution::Done(0))
    }

    fn localhost(&self) -> Option<&Localhost> {
        match &self.network {
            Network::Brokered(localhost) => localhost.as_ref(),
            _ => None,
        }
    }
}

fn denied(what: String) -> BrokerError {
    BrokerError::Denied(Errno::ACCESS, what)
}

/// The socket of a `connect` or a `bind`, and a copy of its address.
fn arguments(caller: &Caller<'_>) -> Result<(Socket, Vec<u8>), BrokerError> {
    let [number, address, length, ..] = caller.call.data.args;
    let address = caller.read(address, (length as u32 as usize).min(MAX_ADDRESS_BYTES))?;
    Ok((caller.descriptor(number)?.into(), address))
}

/// Reads a `sockaddr_in` or a `sockaddr_in6`.
fn ip_address(bytes: &[u8]) -> Result<SocketAddr, Errno> {
    let (&[f0, f1, p0, p1], rest) = bytes.split_first_chunk().ok_or(Errno::INVAL)?;
    let ip = match u16::from_ne_bytes([f0, f1]).into() {
        libc::AF_INET => rest.first_chunk::<4>().copied().map(IpAddr::from),
        libc::AF_INET6 => {
            rest.get(4..).and_then(|rest| rest.first_chunk::<16>()).copied().map(IpAddr::from)
        }
        _ => return Err(Errno::AFNOSUPPORT),
    };
    Ok(SocketAddr::new(ip.ok_or(Errno::INVAL)?, u16::from_be_bytes([p0, p1])))
}

/// Where a connection to `address` really goes: the kernel takes zeros for loopback.
fn on_this_machine(address: SocketAddr) -> SocketAddr {
    let ip = match address.ip().to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        ip => ip,
    };
    SocketAddr::new(ip, address.port())
}

fn in_family_of(socket: &Socket, mut address: SocketAddr) -> Result<SockAddr, BrokerError> {
    if let (Domain::IPV6, IpAddr::V4(ip)) = (socket.domain()?, address.ip()) {
        address.set_ip(ip.to_ipv6_mapped().into());
    }
    Ok(address.into())
}

/// No packet of it then leaves the machine or comes from outside, whatever its address and options.
/// Undoing this takes a capability that the child lacks.
fn tie_to_loopback(socket: &Socket) -> Result<(), BrokerError> {
    if socket.device()?.as_deref() != Some(LOOPBACK_DEVICE) {
        socket.bind_device(Some(LOOPBACK_DEVICE))?;
    }
    Ok(())
}

/// Gives the socket a port now, so that the daemon can recognise its connection.
fn own_port(socket: &Socket) -> Result<u16, BrokerError> {
    let port =
        || Ok::<_, BrokerError>(socket.local_addr()?.as_socket().ok_or(Errno::INVAL)?.port());
    if port()? == 0 {
        socket.bind(&socket.local_addr()?)?;
    }
    port()
}
