//! The audit log: one JSON object a line, each holding the hash of the line before.

mod chain;
mod lines;
mod log;
mod record;
mod segments;
mod verify;
mod writer;

pub use log::Durability;
pub(crate) use log::{Log, Promise};
pub use record::{Call, Decision, HookRef, HookStep, Loss, ToolRecord};
pub(crate) use record::{Outcome, OutcomeKind, Record, TrustAction};
pub use segments::{Follower, Snapshot};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
pub use verify::{Fault, FaultKind, Report, Torn, verify};

/// Who is appending.
#[derive(Clone, Copy, Debug)]
pub enum Writer {
    /// Rotates the log, and closes the intents that the daemon before it left open.
    Daemon { rotate_bytes: u64 },
    /// A `trust` command, perhaps beside a running daemon.
    Command,
}

/// The newest record of the chain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub seq: u64,
    pub hash: String,
}

/// What is kept outside the log, since a chain cannot show that its own end was cut off.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    #[serde(flatten)]
    pub head: Head,
    /// Every intent up to this record has its outcome, so recovery need look no further back.
    pub settled: u64,
}

impl Head {
    fn of(seq: u64, line: &[u8]) -> Self {
        Self { seq, hash: hex::encode(Sha256::digest(line)) }
    }
}

/// Whether `fragment` could be the start of record `seq`.
fn starts_record(fragment: &[u8], seq: u64) -> bool {
    fragment
        .iter()
        .zip(format!(r#"{{"seq":{seq},"#).bytes())
        .all(|(found, expected)| *found == expected)
}

impl Default for Head {
    fn default() -> Self {
        Self { seq: 0, hash: "0".repeat(64) }
    }
}

/// The part of a line that makes it a link of the chain.
#[derive(Deserialize)]
struct Link {
    seq: u64,
    prev: String,
    event: String,
    /// On a `repair`: the file that holds the torn line.
    set_aside: Option<String>,
    /// On a `repair`: the hash of the checkpointed record that was torn, whose place it takes.
    replaces: Option<String>,
}

impl Link {
    fn parse(line: &[u8]) -> Option<Self> {
        serde_json::from_slice(line).ok()
    }
}
