//! What all of the calls beneath one call of the model's share: their limits and their clock.

use std::{
    num::NonZeroUsize,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_workspace::Clock;

/// `[nested]` in the config.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NestedLimits {
    pub(crate) max_active: NonZeroUsize,
    pub max_handles: usize,
    pub(crate) max_starts: usize,
    pub(crate) max_depth: usize,
    timeout_ms: u32,
    max_timeout_ms: u32,
    pub max_message_bytes: usize,
    pub max_reference_bytes: usize,
}

impl Default for NestedLimits {
    fn default() -> Self {
        Self {
            max_active: const { NonZeroUsize::new(8).unwrap() },
            max_handles: 16,
            max_starts: 128,
            max_depth: 16,
            timeout_ms: 30_000,
            max_timeout_ms: 120_000,
            max_message_bytes: 1 << 20,
            max_reference_bytes: 64 << 20,
        }
    }
}

impl NestedLimits {
    pub(crate) fn timeout(&self, asked_ms: Option<u64>) -> Duration {
        let ms = asked_ms.unwrap_or(self.timeout_ms.into());
        Duration::from_millis(ms.min(self.max_timeout_ms.into()))
    }
}

/// One call of the model's, and all the calls beneath it.
pub struct CallTree {
    pub limits: NestedLimits,
    pub(crate) clock: Clock,
    /// How many nested calls have started, and have ended.
    pub(crate) started: AtomicUsize,
    pub(crate) ended: AtomicUsize,
    handles: Pool,
    reference_bytes: Pool,
}

impl CallTree {
    pub(crate) fn new(limits: NestedLimits) -> Self {
        Self {
            limits,
            clock: Clock::default(),
            started: AtomicUsize::default(),
            ended: AtomicUsize::default(),
            handles: Pool::default(),
            reference_bytes: Pool::default(),
        }
    }

    /// Room for one more handle to a nested call. None at `max_handles`.
    pub fn take_handle(&self) -> Option<Share<'_>> {
        self.handles.take(1, self.limits.max_handles)
    }

    /// Room for a result that is kept by reference. None past `max_reference_bytes`.
    pub fn take_reference_bytes(&self, bytes: usize) -> Option<Share<'_>> {
        self.reference_bytes.take(bytes, self.limits.max_reference_bytes)
    }
}

/// How much of something is in use.
#[derive(Default)]
struct Pool(AtomicUsize);

/// A part of a pool, which goes back when this is dropped.
pub struct Share<'a>(&'a Pool, usize);

impl Pool {
    fn take(&self, amount: usize, limit: usize) -> Option<Share<'_>> {
        let more = |used: usize| used.checked_add(amount).filter(|used| *used <= limit);
        self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, more).ok()?;
        Some(Share(self, amount))
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}
