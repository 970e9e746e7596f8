//! Where a provider's request really goes.

use url::Url;

use crate::trust::HostPort;

/// As the config and the caller's environment have decided it. A provider with no endpoint has neither.
#[derive(Clone, Copy, Default)]
pub struct Address<'a> {
    pub base_url: Option<&'a str>,
    pub proxy: Option<&'a str>,
}

impl Address<'_> {
    pub(crate) fn destination(&self) -> Option<String> {
        self.base_url.and_then(origin)
    }

    pub(crate) fn proxy_origin(&self) -> Option<String> {
        self.proxy.and_then(origin)
    }
}

/// Proxies are often written with no scheme.
pub(crate) fn parse_url(text: &str) -> Option<Url> {
    let with_host = |text: &str| Url::parse(text).ok().filter(Url::has_host);
    with_host(text).or_else(|| with_host(&format!("http://{text}")))
}

/// It has nothing of the URL that could be a secret.
pub(crate) fn origin(url: &str) -> Option<String> {
    let url = parse_url(url)?;
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    Some(format!("{}://{}{port}", url.scheme(), url.host_str()?))
}

/// Whether two base URLs lead to one endpoint. A server's APIs differ only in the ends of their paths.
pub(crate) fn is_same_endpoint(one: &str, other: &str) -> bool {
    let parts = |text| {
        let path = parse_url(text)?.path().trim_end_matches('/').to_owned() + "/";
        Some((HostPort::of_url(text)?, path))
    };
    parts(one).zip(parts(other)).is_some_and(|((one, its_path), (other, others_path))| {
        let is_same_host = one.host() == other.host() || one.is_localhost() && other.is_localhost();
        is_same_host
            && one.port == other.port
            && (its_path.starts_with(&others_path) || others_path.starts_with(&its_path))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_is_the_same_however_it_is_spelled() {
        let rows = [
            ("https://api.example/v1", "HTTPS://API.example.:443/v1/", true),
            ("http://localhost:11434", "http://127.0.0.1:11434/v1", true),
            ("https://gw.example/openai/v1", "https://gw.example/x/../openai/v1", true),
            ("https://gw.example/openai/v1", "https://gw.example/groq/v1", false),
            ("https://gw.example/a", "https://gw.example/ab", false),
            ("http://localhost:1/v1", "http://localhost:2/v1", false),
        ];
        for (one, other, expected) in rows {
            assert_eq!(is_same_endpoint(one, other), expected, "{one} {other}");
        }
    }

    #[test]
    fn an_origin_has_no_login_and_no_path() {
        assert_eq!(origin("socks5://me:secret@proxy:1080").unwrap(), "socks5://proxy:1080");
        assert_eq!(origin("me:secret@proxy:3128").unwrap(), "http://proxy:3128");
        assert_eq!(origin("https://a.example:443/v1?key=secret").unwrap(), "https://a.example");
    }
}
