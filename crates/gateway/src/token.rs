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

/// The secrets of `x-api-key: SECRET` and `Authorization: Bearer SECRET`. Anthropic's clients send
/// both if two variables are set, and only one may be meant for us.
pub(crate) fn presented(headers: &HeaderMap) -> Vec<KeyToken> {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    let bearer = header(AUTHORIZATION.as_str()).and_then(|value| {
        let (scheme, secret) = value.split_once(' ')?;
        scheme.eq_ignore_ascii_case("bearer").then_some(secret)
    });
    let secrets = bearer.into_iter().chain(header("x-api-key"));
    secrets.map(|secret| KeyToken(secret.trim().to_owned())).collect()
}
