//! Telling which parts of a setting are likely to be secret, so that they can be kept out of sight.

/// Hiding a shorter text would garble what it is hidden in, and keep no secret.
pub(crate) const SHORTEST_SECRET: usize = 6;
const WORDS: [&str; 6] = ["KEY", "TOKEN", "SECRET", "PASS", "AUTH", "CREDENTIAL"];

/// Whether a variable, a header or a flag with this name is likely to hold one.
pub(crate) fn names_a_secret(name: &str) -> bool {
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

/// A header's value and its parts, since an error may quote a token without its `Bearer`.
/// The whole comes last, so it is blanked only where no part of it was.
pub(crate) fn in_header(value: &str) -> impl Iterator<Item = &str> {
    let parts = value.split([' ', '=', ';', ',', ':', '"']).filter(|part| *part != "Bearer");
    parts.chain([value]).filter(|secret| secret.len() >= SHORTEST_SECRET)
}
