//! Telling which parts of a setting are likely to be secret, so that they can be kept out of sight.

/// A shorter text would match all over a message, so it is never guessed to be a secret.
pub(crate) const MIN_SECRET_BYTES: usize = 6;
const WORDS: [&str; 6] = ["KEY", "TOKEN", "SECRET", "PASS", "AUTH", "CREDENTIAL"];

/// Whether a variable, a header or a flag with this name is likely to hold a secret.
pub fn names_a_secret(name: &str) -> bool {
    WORDS.iter().any(|word| name.to_uppercase().contains(word))
}

/// A URL's login, and the values in its query that could be tokens.
pub(crate) fn in_url(url: &str) -> impl Iterator<Item = &str> {
    let authorities =
        url.split("://").skip(1).filter_map(|rest| rest.split(['/', '?', '#']).next());
    let logins = authorities.filter_map(|authority| Some(authority.rsplit_once('@')?.0));
    let query = url.split_once('?').into_iter().flat_map(|(_, query)| query.split('&'));
    let pairs = query.filter_map(|pair| pair.split_once('='));
    let tokens = pairs.filter(|(name, value)| value.len() > 10 || names_a_secret(name));
    logins.chain(tokens.map(|(_, value)| value))
}

/// A header's value and its parts, since an error may quote a token without its `Bearer`. The whole
/// value comes last, so it is redacted only where none of its parts was.
pub(crate) fn in_header(value: &str) -> impl Iterator<Item = &str> {
    let parts = value.split([' ', '=', ';', ',', ':', '"']).filter(|part| *part != "Bearer");
    parts.chain([value]).filter(|secret| secret.len() >= MIN_SECRET_BYTES)
}

/// A short secret, such as the `x` that a local server is given as its key, is replaced only where it is a whole word.
pub(crate) fn redact(text: &str, secret: &str) -> String {
    let (mut redacted, mut copied) = (String::new(), 0);
    for (start, _) in text.match_indices(secret) {
        let end = start + secret.len();
        let is_within_a_word = text[..start].ends_with(char::is_alphanumeric)
            || text[end..].starts_with(char::is_alphanumeric);
        if secret.len() >= MIN_SECRET_BYTES || !is_within_a_word {
            redacted.extend([&text[copied..start], "[key]"]);
            copied = end;
        }
    }
    redacted + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_comes_before_a_host_is_a_login() {
        let secrets = |url| Vec::from_iter(in_url(url));
        assert_eq!(secrets("https://me:p@ss@a.test/@acme/mcp?key=k"), ["me:p@ss", "k"]);
        assert!(secrets("git+https://a.test/acme/tool@v1.2").is_empty());
    }

    #[test]
    fn a_short_secret_is_redacted_only_as_a_word_and_a_long_one_anywhere() {
        assert_eq!(redact("the context has key=x, x", "x"), "the context has key=[key], [key]");
        assert_eq!(redact("Bearer%20sk-abc123é", "sk-abc123"), "Bearer%20[key]é");
    }
}
