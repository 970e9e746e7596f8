//! All that can end a turn from outside the step that it is on.

use futures_util::future::OptionFuture;
use tokio::{
    sync::SetOnce,
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use crate::{budget::TurnBudget, halt::Halt, lease::Lease};

/// Watches for a cancel, the daemon's stop, the end of the lease, the turn's deadline, and a tool call
/// that has ended the turn. If several hold, the first of these is the reason.
pub struct Stop {
    cancel: CancellationToken,
    interrupt: CancellationToken,
    lease: Option<Lease>,
    deadline: Option<(Instant, Halt)>,
    aborted: SetOnce<Halt>,
}

impl Stop {
    /// Starts the turn's clock.
    pub(crate) fn new(
        cancel: CancellationToken,
        interrupt: CancellationToken,
        lease: Option<Lease>,
        budget: &TurnBudget,
    ) -> Self {
        let deadline = |timeout| (Instant::now() + timeout, budget.turn_timed_out().into());
        Self {
            cancel,
            interrupt,
            lease,
            deadline: budget.turn_timeout.map(deadline),
            aborted: SetOnce::new(),
        }
    }

    /// Whether the daemon is stopping.
    pub fn is_interrupted(&self) -> bool {
        self.interrupt.is_cancelled()
    }

    /// Fails if the turn has been stopped.
    pub fn check(&self) -> Result<(), Halt> {
        if self.cancel.is_cancelled() {
            return Err(Halt::Canceled);
        }
        if self.is_interrupted() {
            return Err(Halt::interrupted());
        }
        if self.lease.as_ref().is_some_and(|lease| lease.left().is_none()) {
            return Err(Halt::lease_ran_out());
        }
        match (&self.deadline, self.aborted.get()) {
            (Some((deadline, halt)), _) if *deadline <= Instant::now() => Err(halt.clone()),
            (_, Some(halt)) => Err(halt.clone()),
            _ => Ok(()),
        }
    }

    /// As `check`, for a part of the turn that `part` can cancel by itself.
    pub fn check_part(&self, part: &CancellationToken) -> Result<(), Halt> {
        self.check()?;
        if part.is_cancelled() { Err(Halt::Canceled) } else { Ok(()) }
    }

    /// Waits for `work`, and drops it if the turn is stopped first.
    pub fn guard<T>(&self, work: impl Future<Output = T>) -> impl Future<Output = Result<T, Halt>> {
        self.guard_part(&self.cancel, work)
    }

    /// As `guard`, for a part of the turn that `part` can cancel by itself. The turn's own reasons
    /// come first, so its deadline wins over a narrower one that has also passed.
    pub fn guard_part<T>(
        &self,
        part: &CancellationToken,
        work: impl Future<Output = T>,
    ) -> impl Future<Output = Result<T, Halt>> {
        // Nearly every wait is in here, so boxing this one keeps all of the turn's futures small.
        let work = Box::pin(work);
        async move {
            tokio::select! {
                biased;
                () = self.cancel.cancelled() => Err(Halt::Canceled),
                () = self.interrupt.cancelled() => Err(Halt::interrupted()),
                Some(()) = OptionFuture::from(self.lease.as_ref().map(|it| Box::pin(it.run_out()))) => {
                    Err(Halt::lease_ran_out())
                }
                halt = self.expired() => Err(halt),
                halt = self.aborted.wait() => Err(halt.clone()),
                () = part.cancelled() => Err(Halt::Canceled),
                done = work => Ok(done),
            }
        }
    }

    /// A part of the turn has halted. That stops all the other parts too, unless this one was only
    /// canceled by itself. Gives the halt back.
    pub fn propagate(&self, part: &CancellationToken, halt: Halt) -> Halt {
        let is_only_this_part = part.is_cancelled() && matches!(halt, Halt::Canceled);
        if !is_only_this_part {
            let _ = self.aborted.set(halt.clone());
        }
        halt
    }

    async fn expired(&self) -> Halt {
        let Some((deadline, halt)) = &self.deadline else { return std::future::pending().await };
        // A timer takes up to a millisecond to see that its time has passed.
        if *deadline > Instant::now() {
            sleep_until(*deadline).await;
        }
        halt.clone()
    }
}
