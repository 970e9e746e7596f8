use axum::http::{HeaderMap, header::AUTHORIZATION};
use sha2::{Digest, Sha256};

/// The API key that each request must bear. Without one, every user of the machine, and any web
/// page, could call a model through the loopback port.
pub struct Token {
    /// Digests are compared in place of secrets, so that the timing tells a guesser nothing.
    digest: Vec<u8>,
}

impl Token {
    /// White space around the secret is not part of it.
    pub fn new(secret: &str) -> Self {
        Self { digest: Sha256::digest(secret.trim()).to_vec() }
    }

    /// Whether the headers have this token, as `Authorization: Bearer SECRET`.
    pub(crate) fn admits(&self, headers: &HeaderMap) -> bool {
        let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let Some((scheme, secret)) = header.and_then(|header| header.split_once(' ')) else {
            return false;
        };
        scheme.eq_ignore_ascii_case("bearer") && Self::new(secret).digest == self.digest
    }
}
