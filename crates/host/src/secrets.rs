//! Telling which parts of a setting are likely to be secret, so that they can be kept out of sight.

/// A shorter text is not redacted: it would match all over a message, and is no real secret.
pub(crate) const MIN_SECRET_BYTES: usize = 6;
const WORDS: [&str; 6] = ["KEY", "TOKEN", "SECRET", "PASS", "AUTH", "CREDENTIAL"];

/// Whether a variable, a header or a flag with this name is likely to hold a secret.
pub fn names_a_secret(name: &str) -> bool {
    WORDS.iter().any(|word| name.to_uppercase().contains(word))
}

/// A URL's login, and the values in its query that could be tokens.
pub(crate) fn in_url(url: &str) -> impl Iterator<Item = &str> {
    let login = url.rsplit_once('@').and_then(|(before, _)| before.rsplit("://").next());
    let query = url.split_once('?').into_iter().flat_map(|(_, query)| query.split('&'));
    let pairs = query.filter_map(|pair| pair.split_once('='));
    let tokens = pairs.filter(|(name, value)| value.len() > 10 || names_a_secret(name));
    login.into_iter().chain(tokens.map(|(_, value)| value))
}

/// A header's value and its parts, since an error may quote a token without its `Bearer`. The whole
/// value comes last, so it is redacted only where none of its parts was.
pub(crate) fn in_header(value: &str) -> impl Iterator<Item = &str> {
    let parts = value.split([' ', '=', ';', ',', ':', '"']).filter(|part| *part != "Bearer");
    parts.chain([value]).filter(|secret| secret.len() >= MIN_SECRET_BYTES)
}
