//! What makes the log a chain: each line's link to the one before, and the head that it ends in.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The newest record of the chain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub seq: u64,
    pub hash: String,
}

/// A copy of the head that the store keeps, since a chain cannot show that its own end was cut off.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    #[serde(flatten)]
    pub head: Head,
    /// Every intent up to this record has its outcome, so recovery need look no further back.
    pub settled: u64,
}

impl Head {
    pub fn of(seq: u64, line: &[u8]) -> Self {
        Self { seq, hash: hex::encode(Sha256::digest(line)) }
    }
}

/// The head of an empty log.
impl Default for Head {
    fn default() -> Self {
        Self { seq: 0, hash: "0".repeat(64) }
    }
}

/// Whether `fragment` could be the start of record `seq`.
pub(super) fn starts_record(fragment: &[u8], seq: u64) -> bool {
    fragment
        .iter()
        .zip(format!(r#"{{"seq":{seq},"#).bytes())
        .all(|(found, expected)| *found == expected)
}

/// The part of a line that makes it a link of the chain.
#[derive(Deserialize)]
pub(super) struct Link {
    pub(super) seq: u64,
    pub(super) prev: String,
    pub(super) event: String,
    /// On a `repair`: the file that holds the torn line.
    pub(super) set_aside: Option<String>,
    /// On a `repair`: the hash of the checkpointed record that was torn, whose place it takes.
    pub(super) replaces: Option<String>,
}

impl Link {
    pub(super) fn parse(line: &[u8]) -> Option<Self> {
        serde_json::from_slice(line).ok()
    }
}
