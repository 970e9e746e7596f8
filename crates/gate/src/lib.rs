//! Trust, the audit log, and the permits that depend on both. It never sees a message's content.

pub mod audit;
mod consent;
mod gate;
mod permit;
mod refusal;
pub mod trust;

pub use consent::{ChangeError, Recorded};
pub use gate::{Candidate, Gate};
pub use permit::{CallPermit, Cleared, RequestPermit, SpawnPermit};
pub use refusal::Refusal;

/// How long to wait for another process to finish with trust.json or the audit log.
const LOCK_PATIENCE: std::time::Duration = std::time::Duration::from_secs(5);

fn now() -> String {
    format!("{:.6}", jiff::Timestamp::now())
}

/// The time, as part of the name of a file that is set aside.
fn file_stamp() -> String {
    jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.6fZ").to_string()
}
