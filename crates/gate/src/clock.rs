//! Times as the gate writes them, and how long it waits for a lock.

use std::time::Duration;

/// How long to wait for another process to finish with trust.json or the audit log.
pub(crate) const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

/// The current time in RFC 3339, for a record or a grant.
pub(crate) fn now() -> String {
    format!("{:.6}", jiff::Timestamp::now())
}
