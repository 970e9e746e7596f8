//! Checking the API key that a client sends.

use axum::http::{HeaderMap, header::AUTHORIZATION};
use sha2::{Digest, Sha256};
use turnhouse_protocol::api::KeyToken;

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

    pub(crate) fn is(&self, KeyToken(secret): &KeyToken) -> bool {
        Self::new(secret).digest == self.digest
    }
}

/// The secret of `Authorization: Bearer SECRET`.
pub(crate) fn presented(headers: &HeaderMap) -> Option<KeyToken> {
    let (scheme, secret) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| KeyToken(secret.trim().to_owned()))
}
