//! Telling which parts of a setting are likely to be secret, so that they can be kept out of sight.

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
