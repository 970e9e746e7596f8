//! A turn's events between two commits.
//!
//! A turn commits just before something leaves: a request to a sidecar, an effect, or its ending.
//! What it has gathered by then shares that commit, and so does all that its parallel calls gather
//! before the turn has to wait.

use std::{future::poll_fn, task::Poll, time::Duration};

use futures_util::future::join;
use parking_lot::Mutex;
use tokio::{sync::oneshot, task::coop, time::timeout};
use turnhouse_home::Durability;
use turnhouse_protocol::{EventKind, TurnError};

/// Events are committed by themselves if their turn waits this long for something else, such as a
/// sidecar's start or its other calls.
const LINGER: Duration = Duration::from_millis(5);

type Committed = Result<(), TurnError>;

/// Only the work that is given to [`drive`](Self::drive) may add to it, or wait for it.
pub(super) struct StepBuffer(Mutex<State>);

struct State {
    events: Vec<EventKind>,
    /// Whether there is anything to commit. At first that is the turn's `turn_queued`, which its
    /// session holds.
    is_due: bool,
    is_committing: bool,
    waiters: Vec<oneshot::Sender<Committed>>,
    durability: Durability,
    /// After a commit has failed, later events would make no sense without its own.
    outcome: Committed,
    has_ended: bool,
}

impl Default for StepBuffer {
    fn default() -> Self {
        Self(Mutex::new(State {
            events: Vec::new(),
            is_due: true,
            is_committing: false,
            waiters: Vec::new(),
            durability: Durability::Written,
            outcome: Ok(()),
            has_ended: false,
        }))
    }
}

impl StepBuffer {
    pub(super) fn add(&self, event: EventKind) {
        let mut state = self.0.lock();
        state.events.push(event);
        state.is_due = true;
    }

    /// Has a live event shown after the events that are not stored yet. Gives it back if there are none.
    /// Any task may call this: a commit or its timer is then pending, and wakes the turn's.
    pub(super) fn add_if_behind(&self, event: EventKind) -> Option<EventKind> {
        let mut state = self.0.lock();
        if state.has_ended || !(state.is_due || state.is_committing) {
            return Some(event);
        }
        state.events.push(event);
        state.is_due = true;
        None
    }

    /// Waits until all that has been added is stored.
    pub(super) async fn commit(&self, durability: Durability) -> Committed {
        let (waiter, committed) = oneshot::channel();
        {
            let mut state = self.0.lock();
            state.waiters.push(waiter);
            state.durability = state.durability.max(durability);
            state.is_due = true;
        }
        committed.await.unwrap_or_else(|_| Err(crate::SessionError::TurnEnded.into()))
    }

    /// Runs `work`, and meanwhile commits its steps with `store`. Also gives the events of the last
    /// step, which go with the ending, unless a commit has failed.
    pub(super) async fn drive<T, F: Future<Output = Committed>>(
        &self,
        work: impl Future<Output = T>,
        store: impl Fn(Vec<EventKind>, Durability) -> F,
    ) -> (T, Result<Vec<EventKind>, TurnError>) {
        let work = async {
            let done = work.await;
            self.0.lock().has_ended = true;
            done
        };
        let (done, ()) = join(work, self.keep_committing(store)).await;
        let state = &mut *self.0.lock();
        (done, state.outcome.clone().map(|()| std::mem::take(&mut state.events)))
    }

    async fn keep_committing<F: Future<Output = Committed>>(
        &self,
        store: impl Fn(Vec<EventKind>, Durability) -> F,
    ) {
        loop {
            self.until(|state| state.is_due).await;
            let _ = timeout(LINGER, self.until(|state| !state.waiters.is_empty())).await;
            // If the work has only run out of its time slice, it may have more to add.
            coop::consume_budget().await;
            let (events, waiters, durability, earlier) = {
                let state = &mut *self.0.lock();
                if state.has_ended {
                    return;
                }
                state.is_due = false;
                state.is_committing = true;
                let State { events, waiters, durability, outcome, .. } = state;
                (
                    std::mem::take(events),
                    std::mem::take(waiters),
                    std::mem::take(durability),
                    outcome.clone(),
                )
            };
            let outcome =
                if earlier.is_ok() { Box::pin(store(events, durability)).await } else { earlier };
            waiters.into_iter().for_each(|waiter| drop(waiter.send(outcome.clone())));
            let mut state = self.0.lock();
            state.is_committing = false;
            state.outcome = outcome;
        }
    }

    /// Resolves when the condition holds, or the work has ended. It needs no waker: only the work
    /// makes either true, and `join` polls this after each poll of that.
    async fn until(&self, condition: impl Fn(&State) -> bool) {
        let holds = || {
            let state = self.0.lock();
            state.has_ended || condition(&state)
        };
        poll_fn(|_| if holds() { Poll::Ready(()) } else { Poll::Pending }).await;
    }
}
