//! When each call of a round may run.
//!
//! Calls start in their order, each once no running call conflicts with it. So any two that overlap
//! are independent, and the outcome is that of running them one by one.

use std::path::PathBuf;

use serde_json::Value;
use tokio::sync::watch;

/// What a call touches.
#[derive(Clone, Debug)]
pub(super) enum Footprint {
    Exclusive,
    /// All that is at or under a resolved path.
    Files {
        path: PathBuf,
        writes: bool,
    },
    /// A tool that declared itself parallel. `resource` is its plugin and the value that it named.
    Sidecar {
        resource: Option<(String, Value)>,
        sees_files: bool,
        writes: bool,
    },
}

impl Footprint {
    fn conflicts_with(&self, other: &Self) -> bool {
        use Footprint::{Exclusive, Files, Sidecar};
        match (self, other) {
            (Exclusive, _) | (_, Exclusive) => true,
            (Files { path: a, writes: x }, Files { path: b, writes: y }) => {
                (*x || *y) && (a.starts_with(b) || b.starts_with(a))
            }
            (Sidecar { resource: a, writes: x, .. }, Sidecar { resource: b, writes: y, .. }) => {
                (*x || *y) && a.is_some() && a == b
            }
            // Which files a sidecar uses cannot be told.
            (Files { writes: x, .. }, Sidecar { sees_files, writes: y, .. })
            | (Sidecar { sees_files, writes: y, .. }, Files { writes: x, .. }) => {
                (*x || *y) && *sees_files
            }
        }
    }
}

pub(super) struct Schedule {
    state: watch::Sender<State>,
    max_parallel: usize,
}

struct State {
    /// For each call, whether it has started or ended.
    passed: Vec<bool>,
    /// The first call that has not.
    front: usize,
    running: Vec<(usize, Footprint)>,
}

/// One call's place. Dropping it ends the call.
pub(super) struct Ticket<'a> {
    schedule: &'a Schedule,
    number: usize,
}

impl Schedule {
    pub(super) fn new(calls: usize, max_parallel: usize) -> Self {
        let state = State { passed: vec![false; calls], front: 0, running: Vec::new() };
        Self { state: watch::Sender::new(state), max_parallel }
    }

    pub(super) fn tickets(&self) -> impl Iterator<Item = Ticket<'_>> {
        let calls = self.state.borrow().passed.len();
        (0..calls).map(|number| Ticket { schedule: self, number })
    }
}

impl Ticket<'_> {
    /// Waits until every earlier call has started, and none runs that could change where a path leads.
    pub(super) async fn front(&self) {
        let is_exclusive = |(_, running): &(_, Footprint)| matches!(running, Footprint::Exclusive);
        self.wait_for(|state| {
            state.front == self.number && !state.running.iter().any(is_exclusive)
        })
        .await;
    }

    /// Waits for room, and for the running calls that conflict with this footprint.
    pub(super) async fn clear(&self, footprint: &Footprint) {
        self.wait_for(|state| {
            let mut others = state.running.iter().filter(|(number, _)| *number != self.number);
            others.clone().count() < self.schedule.max_parallel
                && !others.any(|(_, other)| other.conflicts_with(footprint))
        })
        .await;
    }

    /// Lets the next call come forward.
    pub(super) fn start(&self, footprint: Footprint) {
        self.pass(Some(footprint));
    }

    fn pass(&self, running_as: Option<Footprint>) {
        self.schedule.state.send_modify(|state| {
            state.running.retain(|(number, _)| *number != self.number);
            state.running.extend(running_as.map(|footprint| (self.number, footprint)));
            state.passed[self.number] = true;
            while state.passed.get(state.front) == Some(&true) {
                state.front += 1;
            }
        });
    }

    async fn wait_for(&self, condition: impl FnMut(&State) -> bool) {
        // It fails only if the schedule is gone, which this ticket borrows.
        let _ = self.schedule.state.subscribe().wait_for(condition).await;
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.pass(None);
    }
}

#[cfg(test)]
mod tests;
