//! The hashes that name commits and files on a hub, and in its cache.

use std::{
    fs::File,
    io::{self, Read},
};

use serde::Deserialize;
use sha1::Sha1;
use sha2::Sha256;

const SHA1_DIGITS: usize = 40;
const SHA256_DIGITS: usize = 64;

/// Git's SHA-1 or, for a large file, the SHA-256 of its content. Being hex, it is safe in a path.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Digest(String);

#[derive(Debug, thiserror::Error)]
#[error("expected a hash in hex")]
pub(super) struct NotADigest;

impl TryFrom<String> for Digest {
    type Error = NotADigest;

    fn try_from(text: String) -> Result<Self, NotADigest> {
        let is_digest = [SHA1_DIGITS, SHA256_DIGITS].contains(&text.len())
            && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_digest.then(|| Self(text.to_ascii_lowercase())).ok_or(NotADigest)
    }
}

impl Digest {
    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    pub(super) fn matches(&self, file: &File) -> io::Result<bool> {
        let found = if self.0.len() == SHA256_DIGITS {
            hash::<Sha256>(file)?
        } else {
            let git_header = format!("blob {}\0", file.metadata()?.len());
            hash::<Sha1>(git_header.as_bytes().chain(file))?
        };
        Ok(found == self.0)
    }
}

fn hash<Hasher: sha2::Digest>(mut content: impl Read) -> io::Result<String> {
    let (mut hasher, mut buffer) = (Hasher::new(), vec![0; 1024 * 1024]);
    loop {
        match content.read(&mut buffer)? {
            0 => return Ok(hex::encode(hasher.finalize())),
            count => hasher.update(&buffer[..count]),
        }
    }
}
