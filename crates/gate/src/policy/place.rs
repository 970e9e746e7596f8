//! The entries of `destinations` and `hosts`, and what they are matched against.

use std::{fmt, net::IpAddr};

use serde::Deserialize;

use crate::{
    address::parse_url,
    glob::Glob,
    trust::{
        HostPort,
        network::{LOCALHOST, spelled, split_port},
    },
};

/// Where a request or a connection goes.
#[derive(Clone)]
pub(crate) struct Place {
    /// None for a bare connection, which may speak anything.
    scheme: Option<String>,
    host: String,
    port: u16,
}

/// `HOST`, `HOST:PORT` or `SCHEME://HOST[:PORT]`, with `*` for any text in the host, or for any port.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct PlacePattern {
    scheme: Option<String>,
    host: Glob,
    /// `10.*` is not to match `10.example.com`.
    is_numeric: bool,
    /// None for any.
    port: Option<u16>,
    text: String,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "write a place as \"example.com\", \"*.example.com:8080\" or \"https://example.com\", with no path"
)]
pub(super) struct InvalidPlace;

impl Place {
    pub(super) fn of_url(url: &str) -> Option<Self> {
        let url = parse_url(url)?;
        Some(Self {
            scheme: Some(url.scheme().to_owned()),
            host: spelled(url.host_str()?)?,
            // That of SOCKS.
            port: url.port_or_known_default().unwrap_or(1080),
        })
    }

    /// `host` may be a grant's `*.DOMAIN`. Only a pattern that covers all of those names matches that.
    pub(crate) fn bare(host: String, port: u16) -> Self {
        Self { scheme: None, host, port }
    }
}

impl From<&HostPort> for Place {
    fn from(to: &HostPort) -> Self {
        Self::bare(to.host().to_owned(), to.port)
    }
}

impl PlacePattern {
    pub(super) fn matches(&self, Place { scheme, host, port }: &Place) -> bool {
        let is_named = |host: &&str| {
            self.host.matches(host) && (!self.is_numeric || host.parse::<IpAddr>().is_ok())
        };
        let has_host = match LOCALHOST.contains(&&**host) {
            true => LOCALHOST.iter().any(is_named),
            false => is_named(&&**host),
        };
        has_host
            && self.port.is_none_or(|own| own == *port)
            && self.scheme.as_ref().zip(scheme.as_ref()).is_none_or(|(own, its)| own == its)
    }

    pub(super) fn matches_all(&self) -> bool {
        self.text == "*"
    }
}

impl TryFrom<String> for PlacePattern {
    type Error = InvalidPlace;

    fn try_from(text: String) -> Result<Self, InvalidPlace> {
        let lower = text.trim().trim_end_matches('/').to_lowercase();
        let (scheme, rest) = lower.split_once("://").unzip();
        let (host, port) = split_port(rest.unwrap_or(&lower));
        let port = match (port, scheme) {
            (Some("*"), _) => None,
            (Some(digits), _) => Some(digits.parse().map_err(|_| InvalidPlace)?),
            (None, _) if host.ends_with('*') => None,
            (None, Some("https")) => Some(443),
            (None, Some("http")) => Some(80),
            (None, _) => None,
        };
        let only = |text: &str, signs: &str, such: fn(&char) -> bool| {
            text.chars().all(|it| such(&it) || signs.contains(it))
        };
        let host = match host.contains('*') {
            true => only(host, "*.-_", char::is_ascii_alphanumeric).then(|| host.to_owned()),
            false => spelled(host),
        };
        let has_sound_scheme = scheme.is_none_or(|it| only(it, "", char::is_ascii_alphanumeric));
        let host = host.filter(|_| has_sound_scheme).ok_or(InvalidPlace)?;
        Ok(Self {
            scheme: scheme.map(str::to_owned),
            is_numeric: host != "*" && only(&host, "*.", char::is_ascii_digit),
            host: host.into(),
            port,
            text,
        })
    }
}

impl fmt::Display for PlacePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { scheme, host, port } = self;
        scheme.iter().try_for_each(|scheme| write!(f, "{scheme}://"))?;
        if host.contains(':') { write!(f, "[{host}]") } else { f.write_str(host) }?;
        match (scheme.as_deref(), port) {
            (Some("https"), 443) | (Some("http"), 80) => Ok(()),
            _ => write!(f, ":{port}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_allows_only_what_it_names() {
        let rows = [
            ("https://api.example.com/", "https://API.example.com.:443/v1", true),
            ("https://api.example.com", "http://api.example.com:443", false),
            ("https://api.example.com", "https://api.example.com:8443", false),
            ("https://api.example.com", "https://api.example.com@evil.test", false),
            ("https://api.example.com", "https://api.example.com.evil.test", false),
            ("api.example.com", "http://api.example.com:8080", true),
            ("*.example.com", "https://a.b.example.com", true),
            ("*.example.com", "https://evil.test/.example.com", false),
            ("*.example.com", "https://badexample.com", false),
            ("http://127.0.0.1:*", "http://localhost:11434", true),
            ("localhost:80", "http://[::1]", true),
            ("10.*", "http://0xa.1:8000", true),
            ("10.*", "http://10.evil.test", false),
            ("[fd00::1]:1080", "socks5://[fd00:0::1]", true),
            ("https://*", "http://a.test", false),
            ("*", "http://a.test:1", true),
        ];
        for (pattern, url, expected) in rows {
            let parsed = PlacePattern::try_from(pattern.to_owned()).unwrap();
            assert_eq!(parsed.matches(&Place::of_url(url).unwrap()), expected, "{pattern} {url}");
        }
    }

    #[test]
    fn a_pattern_of_another_shape_is_refused() {
        for pattern in
            ["", "https://a.test/v1", "*.a.test/*", "a.test:x", "me@a.test", "h*://a.test"]
        {
            assert!(PlacePattern::try_from(pattern.to_owned()).is_err(), "{pattern}");
        }
    }
}
