//! The link that signs one browser in, and the secret that this browser then bears.
//!
//! The secret is no cookie. A browser sends a host's cookies to all of its ports, and so to any other user's server
//! on loopback. The page keeps it in its own origin's storage, and sends it itself.

use axum::http::{
    HeaderMap,
    header::{AUTHORIZATION, SEC_WEBSOCKET_PROTOCOL},
};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::error::ConsoleError;

pub(crate) struct SignIn(Mutex<Stage>);

/// Digests are compared in place of secrets, so that the timing tells a guesser nothing.
#[derive(PartialEq)]
enum Stage {
    Invited { token: [u8; 32] },
    SignedIn { secret: [u8; 32] },
}

impl SignIn {
    /// Also gives the link's token.
    pub(crate) fn new() -> (Self, String) {
        let token = random();
        (Self(Stage::Invited { token: digest(&token) }.into()), token)
    }

    /// Trades the link's token for the secret. That works once.
    pub(crate) fn redeem(&self, token: &str) -> Result<String, ConsoleError> {
        let mut stage = self.0.lock();
        if *stage != (Stage::Invited { token: digest(token) }) {
            return Err(ConsoleError::BadLink);
        }
        let secret = random();
        *stage = Stage::SignedIn { secret: digest(&secret) };
        Ok(secret)
    }

    pub(crate) fn check(&self, headers: &HeaderMap) -> Result<(), ConsoleError> {
        let header = |name| headers.get(name)?.to_str().ok();
        let bearer = header(AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer "));
        // A page can set no header of a WebSocket but its protocols, so there it is the last of those.
        let protocol = || header(SEC_WEBSOCKET_PROTOCOL)?.rsplit(',').next();
        let borne =
            Stage::SignedIn { secret: digest(bearer.or_else(protocol).unwrap_or_default().trim()) };
        if *self.0.lock() == borne { Ok(()) } else { Err(ConsoleError::SignedOut) }
    }
}

fn random() -> String {
    format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple())
}

fn digest(secret: &str) -> [u8; 32] {
    Sha256::digest(secret).into()
}
