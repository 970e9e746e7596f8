//! Telling a session's own servers from the machine's other services, on the one real loopback.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader},
    net::{IpAddr, Ipv6Addr, SocketAddr},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};
use socket2::Socket;

const TABLES: [&str; 2] = ["/proc/net/tcp", "/proc/net/tcp6"];
const LISTENING: &str = "0A";

/// The sockets on which some sandboxes listen, and may reach each other. They are noted by inode, in a
/// folder that none of them can write, so a port that passes to another program is theirs no longer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Localhost(pub PathBuf);

/// Who would answer a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Listener {
    Nobody,
    Own,
    Foreign,
}

impl Localhost {
    pub(super) fn add(&self, socket: &Socket) -> io::Result<()> {
        let only_v6 = if socket.only_v6().unwrap_or(false) { "only_v6" } else { "" };
        fs::write(self.0.join(rustix::fs::fstat(socket)?.st_ino.to_string()), only_v6)
    }

    /// `Foreign` if any socket that could take a connection to `address` is.
    pub fn listener_at(&self, address: SocketAddr) -> Listener {
        let mut found = Listener::Nobody;
        for table in TABLES.iter().flat_map(File::open) {
            // Listeners come first. The buffer is small, since filling it with connections is slow.
            let rows = BufReader::with_capacity(128, table).lines().skip(1);
            for (bound, inode) in rows.map_while(|row| listener(&row.ok()?)) {
                if may_take(bound, address) {
                    found = found.max(match fs::read(self.0.join(inode)) {
                        Ok(only_v6) if address.is_ipv4() && !only_v6.is_empty() => Listener::Nobody,
                        Ok(_) => Listener::Own,
                        Err(_) => Listener::Foreign,
                    });
                }
            }
        }
        found
    }
}

/// The address and the inode in a row of a table, if it is a listener's.
fn listener(row: &str) -> Option<(SocketAddr, String)> {
    let columns = Vec::from_iter(row.split_whitespace());
    let [_, local, _, LISTENING, _, _, _, _, _, inode, ..] = columns[..] else { return None };
    let (ip, port) = local.split_once(':')?;
    // It is printed as words of 32 bits, each in the machine's byte order.
    let word = |at| u32::from_str_radix(ip.get(at..at + 8)?, 16).ok().map(u32::to_ne_bytes);
    let bytes = (0..ip.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let ip = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(v4) => IpAddr::from(v4),
        Err(_) => Ipv6Addr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
    };
    Some((SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?), inode.to_owned()))
}

fn may_take(bound: SocketAddr, dialed: SocketAddr) -> bool {
    let takes_all = bound.ip().is_unspecified() && (bound.is_ipv6() || dialed.is_ipv4());
    bound.port() == dialed.port() && (takes_all || bound.ip() == dialed.ip())
}

#[cfg(test)]
mod tests {
    use socket2::{Domain, Type};

    use super::*;

    fn listening(address: &str) -> (Socket, u16) {
        let address: SocketAddr = address.parse().unwrap();
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None).unwrap();
        socket.bind(&address.into()).and_then(|()| socket.listen(1)).unwrap();
        let port = socket.local_addr().unwrap().as_socket().unwrap().port();
        (socket, port)
    }

    #[test]
    fn a_listener_is_own_only_at_its_address_and_while_it_is_open() {
        let folder = tempfile::tempdir().unwrap();
        let localhost = Localhost(folder.path().into());
        let at = |last: u8, port| localhost.listener_at(([127, 0, 0, last], port).into());
        let (_foreign, port) = listening("127.0.0.2:0");
        let (own, _) = listening(&format!("127.0.0.3:{port}"));
        localhost.add(&own).unwrap();
        assert_eq!(
            [2, 3, 4].map(|last| at(last, port)),
            [Listener::Foreign, Listener::Own, Listener::Nobody]
        );

        drop(own);
        let _successor = listening(&format!("127.0.0.3:{port}"));
        assert_eq!(at(3, port), Listener::Foreign);
    }
}
