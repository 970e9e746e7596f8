//! Which addresses a name must not lead to by itself.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

/// Whether it belongs to this machine, or to a network that the internet cannot reach.
pub(crate) fn is_private(ip: IpAddr) -> bool {
    !is_public(ip) || source_for(ip) == Some(ip)
}

/// The address that the kernel would send from, which is `ip` itself if that is this machine's.
fn source_for(ip: IpAddr) -> Option<IpAddr> {
    let any: IpAddr =
        if ip.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    // This only looks up a route, and sends nothing.
    socket.connect((ip, 1)).and_then(|()| socket.local_addr()).ok().map(|own| own.ip())
}

fn is_public(ip: IpAddr) -> bool {
    match ip.to_canonical() {
        IpAddr::V4(ip) => is_public_v4(ip),
        IpAddr::V6(ip) => is_public_v6(ip),
    }
}

fn is_public_v4(ip: Ipv4Addr) -> bool {
    let is_special = matches!(
        ip.octets(),
        [0 | 224.., ..] // This host; multicast and reserved.
        | [100, 64..=127, ..] // Carriers' NAT, and overlay networks such as Tailscale.
        | [192, 0, 0, _] // Protocols' own, and one cloud's metadata.
        | [168, 63, 129, 16] // Another's.
    );
    !(is_special || ip.is_loopback() || ip.is_private() || ip.is_link_local())
}

fn is_public_v6(ip: Ipv6Addr) -> bool {
    let carried = |high: u16, low: u16| Ipv4Addr::from(u32::from(high) << 16 | u32::from(low));
    match ip.segments() {
        // NAT64 and 6to4 each lead to an IPv4 address.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            is_public_v4(carried(high, low))
        }
        [first, ..] => (0x2000..0x4000).contains(&first),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_internets_addresses_are_public() {
        let public = "1.1.1.1 172.32.0.1 100.128.0.1 2606:4700::1 ::ffff:8.8.8.8 64:ff9b::808:808";
        let others = "127.0.0.1 127.9.9.9 0.0.0.0 0.1.2.3 10.0.0.1 172.16.0.1 192.168.1.1 169.254.169.254 \
                      100.100.100.200 192.0.0.192 168.63.129.16 224.0.0.1 255.255.255.255 :: ::1 ::10.0.0.1 \
                      fe80::1 fd00:ec2::254 ff02::1 ::ffff:127.0.0.1 64:ff9b::a9fe:a9fe 2002:a00:1::";
        for (addresses, expected) in [(public, true), (others, false)] {
            for address in addresses.split_whitespace() {
                assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
            }
        }
    }
}
