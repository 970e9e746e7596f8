//! A session's history in memory, so that a turn need not read it from the store.

use std::collections::VecDeque;

use parking_lot::Mutex;
use turnhouse_engine::{History, SessionId};
use turnhouse_protocol::{Event, EventKind};
use turnhouse_store::{Store, StoreError};

use crate::{PAGE_BYTES, timeline::Timeline};

const MAX_IDLE: usize = 64;
const MAX_IDLE_BYTES: usize = 8 * 1024 * 1024;

/// It is only ever built from stored events, so it is the same after a restart.
#[derive(Default)]
pub(super) struct LoadedHistory {
    history: History,
    /// It has every event up to this one.
    seq: u64,
}

impl LoadedHistory {
    /// A copy that shares its messages, if it has every event up to `last_seq`.
    pub(super) fn if_current(&self, last_seq: u64) -> Option<History> {
        (self.seq >= last_seq).then(|| self.history.clone())
    }

    /// Takes in an event that has just been stored, unless it lacks an earlier one.
    pub(super) fn follow(&mut self, event: Event) {
        if withdraws(&event) {
            // A summary may stand for the messages that it brings back, so all is read again.
            *self = Self::default();
        } else if event.seq == Some(self.seq + 1) {
            self.seq += 1;
            self.history.observe(&event.turn_id, event.kind);
        }
    }

    /// Reads the events that it lacks, which go at least up to `last_seq`.
    pub(super) async fn catch_up(
        &mut self,
        store: &Store,
        session_id: &SessionId,
        last_seq: u64,
    ) -> Result<(), StoreError> {
        let mut withdrawn = None;
        let mut next = Some(self.seq);
        while let Some(after) = next {
            let page = store.history(session_id, after, PAGE_BYTES).await?;
            next = page.next;
            for event in page.events {
                if withdrawn.is_none() && withdraws(&event) {
                    withdrawn = Some(Timeline::withdrawn(store, session_id).await?);
                    *self = Self::default();
                    next = Some(0);
                    break;
                }
                self.seq = event.seq.unwrap_or(self.seq);
                // What the user has allowed stays allowed.
                if withdrawn.as_ref().is_none_or(|turns| !turns.contains(&event.turn_id))
                    || matches!(event.kind, EventKind::ApprovalAnswered { .. })
                {
                    self.history.observe(&event.turn_id, event.kind);
                }
            }
        }
        self.seq = self.seq.max(last_seq);
        self.history.mend();
        Ok(())
    }
}

fn withdraws(event: &Event) -> bool {
    matches!(&event.kind, EventKind::Rewound(rewind) if rewind.conversation)
}

/// The histories of the sessions that went idle last, newest first.
#[derive(Default)]
pub(super) struct IdleHistories(Mutex<VecDeque<Idle>>);

struct Idle {
    session_id: SessionId,
    loaded: LoadedHistory,
    bytes: usize,
}

impl IdleHistories {
    pub(super) fn take(&self, session_id: &SessionId) -> Option<LoadedHistory> {
        let mut all = self.0.lock();
        let place = all.iter().position(|idle| idle.session_id == *session_id)?;
        all.remove(place).map(|idle| idle.loaded)
    }

    /// The oldest make way for it. One that is empty, or would push out all others, is not kept.
    pub(super) fn keep(&self, session_id: SessionId, loaded: LoadedHistory) {
        let bytes = loaded.history.weight();
        if loaded.seq <= 1 || bytes > MAX_IDLE_BYTES {
            return;
        }
        let mut all = self.0.lock();
        all.truncate(MAX_IDLE - 1);
        all.push_front(Idle { session_id, loaded, bytes });
        let mut total = 0;
        all.retain(|idle| {
            total += idle.bytes;
            total <= MAX_IDLE_BYTES
        });
    }
}
