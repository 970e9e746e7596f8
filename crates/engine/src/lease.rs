//! The time for which a client vouches for its turn.

use std::{
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::{Poll, ready},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use crate::budget::A_YEAR;

/// A turn whose client is killed or paused does nothing more once this has run out. Clones share one term.
#[derive(Clone)]
pub struct Lease(Arc<Shared>);

struct Shared {
    term: Mutex<Term>,
    renewed: Notify,
}

/// It ends when either clock says so: the one can be set back, and the other stands still while the machine sleeps.
struct Term {
    by_the_wall: SystemTime,
    monotonic: Instant,
}

impl Term {
    fn new(until_ms: u64) -> Self {
        let now = SystemTime::now();
        let since_1970 = now.duration_since(UNIX_EPOCH).unwrap_or_default();
        let left = Duration::from_millis(until_ms).saturating_sub(since_1970).min(A_YEAR);
        Self { by_the_wall: now + left, monotonic: Instant::now() + left }
    }

    fn left(&self) -> Option<Duration> {
        let by_the_wall = self.by_the_wall.duration_since(SystemTime::now()).ok()?;
        Some(by_the_wall.min(self.monotonic.duration_since(Instant::now())))
            .filter(|it| !it.is_zero())
    }
}

impl Lease {
    /// The client gives a time, and not a length, since it may be paused while it sends that.
    pub fn new(until_ms: u64) -> Self {
        Self(Shared { term: Term::new(until_ms).into(), renewed: Notify::new() }.into())
    }

    /// False if it has run out.
    pub fn renew(&self, until_ms: u64) -> bool {
        let mut term = self.0.term.lock();
        let holds = term.left().is_some();
        if holds {
            *term = Term::new(until_ms);
            self.0.renewed.notify_waiters();
        }
        holds
    }

    pub(crate) fn left(&self) -> Option<Duration> {
        self.0.term.lock().left()
    }

    /// It looks at the clocks whenever it is polled. After a pause, the work that it guards may wake before a timer does.
    pub(crate) async fn run_out(&self) {
        let (mut timer, mut renewed) = (pin!(sleep(A_YEAR)), pin!(self.0.renewed.notified()));
        poll_fn(|context| {
            while renewed.as_mut().poll(context).is_ready() {
                renewed.set(self.0.renewed.notified());
            }
            while let Some(left) = self.left() {
                timer.as_mut().reset(Instant::now() + left);
                ready!(timer.as_mut().poll(context));
            }
            Poll::Ready(())
        })
        .await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from_now(seconds: u64) -> u64 {
        (SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + seconds) * 1000
    }

    #[tokio::test(start_paused = true)]
    async fn a_lease_runs_out_at_its_last_renewal_and_for_good() {
        let (lease, start) = (Lease::new(from_now(100)), Instant::now());
        assert!(lease.renew(from_now(1000)));
        lease.run_out().await;
        assert!((990..=1000).contains(&start.elapsed().as_secs()));
        assert!(!lease.renew(from_now(1000)));
        assert_eq!(lease.left(), None);
    }
}
