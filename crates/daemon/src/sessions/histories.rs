//! The histories that were used last, so that a turn reads only what is new since the one before.

use std::collections::VecDeque;

use parking_lot::Mutex;
use turnhouse_engine::History;
use turnhouse_store::{Store, StoreError};

use super::PAGE_BYTES;

const MAX_KEPT: usize = 64;
const MAX_KEPT_BYTES: usize = 16 * 1024 * 1024;

/// Newest first.
#[derive(Default)]
pub(super) struct Histories(Mutex<VecDeque<Kept>>);

struct Kept {
    session_id: String,
    history: History,
    /// It has every event up to this one.
    seq: u64,
    bytes: usize,
}

impl Histories {
    /// The history with at least the events up to `last_seq`.
    pub(super) async fn read(
        &self,
        store: &Store,
        session_id: &str,
        last_seq: u64,
    ) -> Result<History, StoreError> {
        // A session's first event only queues a turn.
        if last_seq <= 1 {
            return Ok(History::default());
        }
        let (mut history, mut seq) =
            self.take(session_id).map(|kept| (kept.history, kept.seq)).unwrap_or_default();
        // In pages, so that a long one does not hold up other sessions' reads.
        while seq < last_seq {
            let page = store.history(session_id, seq, PAGE_BYTES).await?;
            for stored in &page.events {
                let event = stored.parse()?;
                history.observe(&event.turn_id, event.kind);
                seq = stored.seq;
            }
            if page.is_last {
                seq = seq.max(last_seq);
            }
        }
        let (session_id, bytes) = (session_id.to_owned(), history.weight());
        if bytes <= MAX_KEPT_BYTES {
            self.keep(Kept { session_id, history: history.clone(), seq, bytes });
        }
        Ok(history)
    }

    pub(super) fn forget(&self, session_id: &str) {
        self.take(session_id);
    }

    fn take(&self, session_id: &str) -> Option<Kept> {
        let mut all = self.0.lock();
        let at = all.iter().position(|kept| kept.session_id == session_id)?;
        all.remove(at)
    }

    fn keep(&self, newest: Kept) {
        let (mut all, mut bytes) = (self.0.lock(), 0);
        all.truncate(MAX_KEPT - 1);
        all.push_front(newest);
        all.retain(|kept| {
            bytes += kept.bytes;
            bytes <= MAX_KEPT_BYTES
        });
    }
}
