//! Every user of the machine, and any web page, can reach a loopback port.

use std::{env, io, path::PathBuf};

use axum::http::{HeaderMap, header::AUTHORIZATION};
use sha2::{Digest, Sha256};
use turnhouse_home::{Home, files, text};
use uuid::Uuid;

use crate::failure::Failure;

const VARIABLE: &str = "TURNHOUSE_GATEWAY_TOKEN";
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(5);

pub(super) struct Token {
    /// Comparing digests tells a guesser nothing by its timing.
    digest: Vec<u8>,
    /// None if it came from the variable.
    pub(super) file: Option<PathBuf>,
}

impl Token {
    pub(super) fn load(home: &Home) -> Result<Self, Failure> {
        let (secret, file) =
            match env::var(VARIABLE).ok().filter(|secret| !secret.trim().is_empty()) {
                Some(secret) => (secret, None),
                None => {
                    let path = home.gateway_token();
                    let unusable = |source| Failure::Token { path: path.clone(), source };
                    (stored(home).map_err(unusable)?, Some(path))
                }
            };
        Ok(Self { digest: Sha256::digest(secret.trim()).to_vec(), file })
    }

    pub(super) fn place(&self) -> String {
        self.file.as_ref().map_or(VARIABLE.to_owned(), |file| file.display().to_string())
    }

    pub(super) fn admits(&self, headers: &HeaderMap) -> bool {
        let offered =
            headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        offered.is_some_and(|(scheme, secret)| {
            scheme.eq_ignore_ascii_case("bearer")
                && Sha256::digest(secret.trim())[..] == self.digest
        })
    }
}

fn stored(home: &Home) -> io::Result<String> {
    let (_lock, path) = (files::lock(&home.lock_file("gateway"), PATIENCE)?, home.gateway_token());
    match text::read_settings(&path) {
        Ok(secret) if !secret.trim().is_empty() => Ok(secret),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => {
            let secret = format!("th-{}{}\n", Uuid::new_v4().simple(), Uuid::new_v4().simple());
            files::replace(&path, secret.as_bytes()).map(|()| secret)
        }
    }
}
