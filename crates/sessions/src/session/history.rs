//! A session's history in memory, so that a turn reads only what is new since the one before.

use std::collections::VecDeque;

use parking_lot::Mutex;
use turnhouse_engine::{History, SessionId};
use turnhouse_store::{Store, StoreError};

use crate::PAGE_BYTES;

const MAX_IDLE: usize = 64;
const MAX_IDLE_BYTES: usize = 16 * 1024 * 1024;

/// It is only ever built from stored events, so it is the same after a restart.
#[derive(Default)]
pub(super) struct LoadedHistory {
    history: History,
    /// It has every event up to this one.
    seq: u64,
}

impl LoadedHistory {
    /// Catches up with the events up to `last_seq`. The copy that it gives shares their messages.
    pub(super) async fn read(
        &mut self,
        store: &Store,
        session_id: &SessionId,
        last_seq: u64,
    ) -> Result<History, StoreError> {
        // A session's first event only queues a turn.
        self.seq = self.seq.max(1);
        // In pages, so that a long history does not hold up other sessions' reads.
        while self.seq < last_seq {
            let page = store.history(session_id, self.seq, PAGE_BYTES).await?;
            for stored in &page.events {
                let event = stored.parse()?;
                self.history.observe(&event.turn_id, event.kind);
                self.seq = stored.seq;
            }
            if page.is_last {
                self.seq = self.seq.max(last_seq);
            }
        }
        Ok(self.history.clone())
    }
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
