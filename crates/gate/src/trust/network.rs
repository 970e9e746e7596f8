//! How much of the network a manifest, a grant or the config allows.

use std::{collections::BTreeSet, fmt, net::IpAddr, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::{Host, Url};

use crate::policy::Place;

const WEB_PORTS: [u16; 2] = [443, 80];
/// These three are one host.
pub(crate) const LOCALHOST: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

#[derive(Debug, thiserror::Error)]
pub enum NetworkError {
    #[error("network must be true, false, or a list of hosts and TCP ports")]
    Shape,
    #[error(
        "a host is written as \"example.com\", \"example.com:8080\" or \"*.example.com\", with no \
         scheme or path; a port is from 1 to 65535"
    )]
    Host,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, try_from = "Value")]
#[schemars(!try_from)]
pub enum Network {
    Any(bool),
    List(BTreeSet<NetworkEntry>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum NetworkEntry {
    /// That port of any host.
    Port(u16),
    /// `HOST`, `HOST:PORT` or `*.DOMAIN`. With no port, 443 and 80.
    Host(#[schemars(with = "String")] HostPattern),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "String")]
pub struct HostPattern {
    host: String,
    /// Whether it stands for the names beneath `host`, and not for that.
    is_wildcard: bool,
    port: Option<u16>,
}

/// Where one connection goes. Each host has one spelling here: a name in lower-case ASCII, or an
/// address in its usual form.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct HostPort {
    host: String,
    pub port: u16,
}

impl Network {
    pub fn is_none(&self) -> bool {
        match self {
            Self::Any(allowed) => !allowed,
            Self::List(entries) => entries.is_empty(),
        }
    }

    /// Its ports, if it is a list with nothing else. Those can be enforced with no proxy.
    pub fn only_ports(&self) -> Option<Vec<u16>> {
        let Self::List(entries) = self else { return None };
        let port = |entry: &NetworkEntry| match entry {
            NetworkEntry::Port(port) => Some(*port),
            NetworkEntry::Host(_) => None,
        };
        entries.iter().map(port).collect::<Option<Vec<_>>>().filter(|ports| !ports.is_empty())
    }

    /// The places that it names. None if it reaches others too.
    pub(crate) fn places(&self) -> Option<Vec<Place>> {
        let place = |entry: &NetworkEntry| match entry {
            NetworkEntry::Port(_) => None,
            NetworkEntry::Host(HostPattern { host, is_wildcard, port }) => {
                let host = if *is_wildcard { format!("*.{host}") } else { host.clone() };
                Some(Place::bare(host, port.unwrap_or(WEB_PORTS[0])))
            }
        };
        match self {
            Self::Any(allowed) => (!allowed).then(Vec::new),
            Self::List(entries) => entries.iter().map(place).collect(),
        }
    }

    pub fn covers(&self, asked: &Self) -> bool {
        match (self, asked) {
            (Self::Any(true), _) => true,
            (Self::List(given), Self::List(wanted)) => given.is_superset(wanted),
            _ => asked.is_none(),
        }
    }

    /// `is_private` says that the host is an address which is reached only if it is named.
    pub fn allows(&self, to: &HostPort, is_private: bool) -> bool {
        let allows = |entry: &NetworkEntry| match entry {
            NetworkEntry::Port(port) => *port == to.port && !is_private,
            NetworkEntry::Host(pattern) => pattern.matches(to),
        };
        match self {
            Self::Any(allowed) => *allowed,
            Self::List(entries) => entries.iter().any(allows),
        }
    }

    /// All that either allows.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::List(these), Self::List(those)) => Self::List(&these | &those),
            (Self::Any(true), _) | (_, Self::Any(true)) => Self::Any(true),
            (Self::Any(false), network) | (network, Self::Any(false)) => network,
        }
    }
}

impl Default for Network {
    fn default() -> Self {
        Self::Any(false)
    }
}

impl FromIterator<HostPort> for Network {
    fn from_iter<I: IntoIterator<Item = HostPort>>(hosts: I) -> Self {
        let entry = |HostPort { host, port }| {
            NetworkEntry::Host(HostPattern { host, is_wildcard: false, port: Some(port) })
        };
        Self::List(hosts.into_iter().map(entry).collect())
    }
}

/// By way of JSON, since serde would put one message in place of those of an untagged enum's parts.
impl TryFrom<Value> for Network {
    type Error = NetworkError;

    fn try_from(written: Value) -> Result<Self, NetworkError> {
        let entry = |entry: Value| match entry {
            Value::String(text) => text.parse(),
            port => serde_json::from_value(port)
                .map(NetworkEntry::Port)
                .map_err(|_| NetworkError::Shape),
        };
        match written {
            Value::Bool(allowed) => Ok(Self::Any(allowed)),
            Value::Array(entries) => {
                entries.into_iter().map(entry).collect::<Result<_, _>>().map(Self::List)
            }
            _ => Err(NetworkError::Shape),
        }
    }
}

impl FromStr for NetworkEntry {
    type Err = NetworkError;

    fn from_str(text: &str) -> Result<Self, NetworkError> {
        match text.trim() {
            digits if digits.bytes().all(|byte| byte.is_ascii_digit()) => {
                digits.parse().map(Self::Port).map_err(|_| NetworkError::Host)
            }
            host => host.parse().map(Self::Host),
        }
    }
}

impl fmt::Display for NetworkEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Port(port) => write!(f, "port {port} of any host"),
            Self::Host(pattern) => pattern.fmt(f),
        }
    }
}

impl HostPattern {
    fn matches(&self, to: &HostPort) -> bool {
        let has_host = match self.is_wildcard {
            true => to.host.strip_suffix(&self.host).is_some_and(|before| before.ends_with('.')),
            false => self.host == to.host || to.is_localhost() && LOCALHOST.contains(&&*self.host),
        };
        has_host && self.port.map_or(WEB_PORTS.contains(&to.port), |port| port == to.port)
    }
}

impl FromStr for HostPattern {
    type Err = NetworkError;

    fn from_str(text: &str) -> Result<Self, NetworkError> {
        let domain = text.strip_prefix("*.");
        let (host, port) = split_port(domain.unwrap_or(text));
        let port = port
            .map(|port| port.parse().ok().filter(|port| *port > 0).ok_or(NetworkError::Host))
            .transpose()?;
        let host = spelled(host).filter(|host| domain.is_none() || host.parse::<IpAddr>().is_err());
        Ok(Self { host: host.ok_or(NetworkError::Host)?, is_wildcard: domain.is_some(), port })
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, is_wildcard, port } = self;
        match (is_wildcard, host.contains(':')) {
            (true, _) => write!(f, "*.{host}"),
            (_, true) => write!(f, "[{host}]"),
            _ => f.write_str(host),
        }?;
        port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl From<HostPattern> for String {
    fn from(pattern: HostPattern) -> Self {
        pattern.to_string()
    }
}

impl HostPort {
    /// None unless it is an `http` or `https` URL with a port that can be connected to.
    pub fn of_url(url: &str) -> Option<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
        let port = url.port_or_known_default().filter(|port| *port > 0)?;
        Some(Self { host: spelled(url.host_str()?)?, port })
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    pub(crate) fn is_localhost(&self) -> bool {
        LOCALHOST.contains(&self.host())
    }
}

impl From<std::net::SocketAddr> for HostPort {
    fn from(address: std::net::SocketAddr) -> Self {
        Self { host: address.ip().to_canonical().to_string(), port: address.port() }
    }
}

impl TryFrom<String> for HostPort {
    type Error = NetworkError;

    fn try_from(text: String) -> Result<Self, NetworkError> {
        match text.parse()? {
            HostPattern { host, is_wildcard: false, port: Some(port) } => Ok(Self { host, port }),
            _ => Err(NetworkError::Host),
        }
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        HostPattern { host: self.host.clone(), is_wildcard: false, port: Some(self.port) }.fmt(f)
    }
}

impl From<HostPort> for String {
    fn from(to: HostPort) -> Self {
        to.to_string()
    }
}

/// Splits `HOST[:PORT]`. The colons of an IPv6 address start no port.
pub(crate) fn split_port(text: &str) -> (&str, Option<&str>) {
    let is_only_a_host = text.parse::<IpAddr>().is_ok() || text.ends_with(']');
    match text.rsplit_once(':') {
        Some((host, port)) if !is_only_a_host => (host, Some(port)),
        _ => (text, None),
    }
}

/// A host's one spelling. `0x7f.1` and `2130706433` are addresses too.
pub(crate) fn spelled(host: &str) -> Option<String> {
    let is_plain = |name: &str| {
        let is_label = |label: &str| {
            !label.is_empty()
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        name.len() <= 253 && name.split('.').all(is_label)
    };
    let ip = match host.parse().map(Host::Ipv6).or_else(|_| Host::parse(host)).ok()? {
        Host::Domain(name) => {
            return Some(name.strip_suffix('.').unwrap_or(&name).to_owned())
                .filter(|name| is_plain(name));
        }
        Host::Ipv4(ip) => IpAddr::from(ip),
        Host::Ipv6(ip) => ip.to_canonical(),
    };
    Some(ip.to_string())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_entry_allows_only_what_it_names() {
        let rows = [
            ("example.com", "example.com:443", true),
            ("example.com", "EXAMPLE.com.:80", true),
            ("example.com", "example.com:22", false),
            ("example.com", "api.example.com:443", false),
            ("example.com:8080", "example.com:443", false),
            ("*.example.com", "a.b.example.com:443", true),
            ("*.example.com", "example.com:443", false),
            ("*.example.com", "badexample.com:443", false),
            ("bücher.example", "xn--bcher-kva.example:443", true),
            ("localhost:3000", "0x7f.1:3000", true),
            ("127.0.0.1:3000", "[::1]:3000", true),
            ("localhost:3000", "127.0.0.2:3000", false),
            ("10.0.0.1", "[::ffff:10.0.0.1]:80", true),
            ("fd00::1", "[fd00:0::1]:443", true),
        ];
        for (entry, to, expected) in rows {
            let network = Network::try_from(json!([entry])).unwrap();
            assert_eq!(
                network.allows(&to.to_owned().try_into().unwrap(), true),
                expected,
                "{entry} {to}"
            );
            assert_eq!(Network::try_from(json!(network)).unwrap(), network);
        }
    }

    #[test]
    fn a_bare_port_reaches_no_private_address() {
        let network = Network::try_from(json!([443, "example.com"])).unwrap();
        let to = "10.0.0.1:443".to_owned().try_into().unwrap();
        assert_eq!([false, true].map(|is_private| network.allows(&to, is_private)), [true, false]);
    }

    #[test]
    fn an_entry_of_another_shape_is_refused() {
        for entry in [
            "",
            "*",
            "a.*.com",
            "https://a.com",
            "a.com/x",
            "a.com:0",
            "a.com:99999",
            "*.10.0.0.1",
            "u@a.com",
            "a b",
        ] {
            assert!(entry.parse::<NetworkEntry>().is_err(), "{entry}");
        }
    }

    #[test]
    fn a_url_with_port_0_is_no_place_since_that_could_not_be_read_back() {
        assert!(HostPort::of_url("https://a.example:0/").is_none());
    }
}
