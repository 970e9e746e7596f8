//! Pauses between attempts.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(200);
const LONGEST: Duration = Duration::from_secs(15);

/// The pause before a retry: `first`, doubled for each `earlier` pause up to `longest`, and then
/// shortened at random by up to half.
pub fn jittered_pause(first: Duration, longest: Duration, earlier: u32) -> Duration {
    let full = first.saturating_mul(2_u32.saturating_pow(earlier)).min(longest);
    full.mul_f64(1.0 - fastrand::f64() / 2.0)
}

/// The pauses between the starts of a sidecar that keeps failing.
#[derive(Default)]
pub(crate) struct Backoff {
    failures: u32,
    silent_starts: u32,
}

impl Backoff {
    /// Counts a failure, and returns the pause before the next start. `was_silent` says that the
    /// process did not answer `initialize` in time.
    pub(crate) fn pause(&mut self, was_silent: bool) -> Duration {
        let pause = jittered_pause(FIRST, LONGEST, self.failures);
        self.failures = self.failures.saturating_add(1);
        self.silent_starts = self.silent_starts.saturating_add(was_silent.into());
        pause
    }

    /// A sidecar that is merely slow gets twice, then four times, as long to start.
    pub(crate) fn handshake_limit(&self, usual: Duration) -> Duration {
        usual * (1 << self.silent_starts.min(2))
    }

    pub(crate) fn is_failing(&self) -> bool {
        self.failures > 0
    }

    /// Resets the pauses. The longer handshake limit stays, or a slow sidecar would fail again
    /// after each idle stop.
    pub(crate) fn recovered(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_with_jitter_up_to_a_ceiling() {
        let mut backoff = Backoff::default();
        let pauses: Vec<_> = (0..100).map(|_| backoff.pause(false)).collect();
        for (pause, full) in
            pauses.iter().zip([200, 400, 800, 1600, 3200, 6400, 12_800, 15_000, 15_000])
        {
            assert!((full / 2..=full).contains(&pause.as_millis()), "{pause:?}");
        }
        assert!(pauses.iter().all(|pause| *pause <= LONGEST));
        assert_ne!(pauses[98], pauses[99]);
        backoff.recovered();
        assert!(backoff.pause(false) <= FIRST);
    }
}
