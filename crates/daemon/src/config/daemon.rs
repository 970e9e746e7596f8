//! `[daemon]`.

use std::{
    num::{NonZeroU32, NonZeroU64, NonZeroUsize},
    time::Duration,
};

use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_host::Timing;

use super::values::{FrameSize, Milliseconds};

/// A process needs a moment between its start and its first request.
const SHORTEST_IDLE: Duration = Duration::from_millis(100);

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Daemon")]
pub(crate) struct DaemonSection {
    pub(crate) drain_ms: Milliseconds,
    grace_ms: Milliseconds,
    handshake_ms: Milliseconds,
    start_wait_ms: Milliseconds,
    pub(crate) hook_ms: Milliseconds,
    idle_stop_ms: Milliseconds,
    pub(crate) max_frame_bytes: FrameSize,
    pub(crate) relay_bytes: usize,
    pub(crate) max_connections: NonZeroU32,
    pub(crate) max_subscriptions: u32,
    pub(crate) max_queued_turns: usize,
    pub(crate) max_running_turns: NonZeroU32,
    pub(crate) resume_queued_turns: bool,
    pub(crate) audit_rotate_bytes: NonZeroU64,
    pub(crate) log_rotate_bytes: NonZeroUsize,
    pub(crate) log_level: LogLevel,
}

impl Default for DaemonSection {
    fn default() -> Self {
        Self {
            drain_ms: Milliseconds(2000),
            grace_ms: Milliseconds(2000),
            handshake_ms: Milliseconds(10_000),
            start_wait_ms: Milliseconds(3000),
            hook_ms: Milliseconds(5000),
            idle_stop_ms: Milliseconds(300_000),
            max_frame_bytes: FrameSize(32 << 20),
            relay_bytes: 1 << 20,
            max_connections: const { NonZeroU32::new(512).unwrap() },
            max_subscriptions: 4096,
            max_queued_turns: 64,
            max_running_turns: const { NonZeroU32::new(16_384).unwrap() },
            resume_queued_turns: false,
            audit_rotate_bytes: const { NonZeroU64::new(64 << 20).unwrap() },
            log_rotate_bytes: const { NonZeroUsize::new(8 << 20).unwrap() },
            log_level: LogLevel::Info,
        }
    }
}

/// How much goes to the daemon's log. `debug` adds how long each part of each turn took.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

impl DaemonSection {
    pub(super) fn timing(&self) -> Timing {
        Timing {
            handshake: self.handshake_ms.duration(),
            start_wait: self.start_wait_ms.duration(),
            hook: self.hook_ms.duration(),
            grace: self.grace_ms.duration(),
            idle_stop: self.idle_stop_ms.duration().max(SHORTEST_IDLE),
        }
    }

    /// The keys that differ in `new`, and that a daemon reads only as it starts.
    pub(crate) fn needs_restart(&self, new: &Self) -> Vec<String> {
        let keys = [
            ("max_connections", self.max_connections != new.max_connections),
            ("max_running_turns", self.max_running_turns != new.max_running_turns),
            ("audit_rotate_bytes", self.audit_rotate_bytes != new.audit_rotate_bytes),
            ("log_rotate_bytes", self.log_rotate_bytes != new.log_rotate_bytes),
        ];
        keys.into_iter().filter(|(_, differs)| *differs).map(|(key, _)| key.to_owned()).collect()
    }
}
