use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::value::{RawValue, to_raw_value};
use turnhouse_engine::SessionId;
use turnhouse_protocol::Event;
use turnhouse_store::{Store, StoreError, StoredEvent};

use super::mailbox::{CHUNK_BYTES, Item, Mailbox, text_bytes};

/// Small deltas that follow each other more closely than this are given time to merge.
const BURST: Duration = Duration::from_millis(3);
const SMALL_DELTA_BYTES: usize = 16 * 1024;

/// Reads a session's events for one client: each stored one once and in order, from the store or
/// the mailbox, with the live ones between them.
pub struct Subscriber {
    store: Store,
    session_id: SessionId,
    pub(super) mailbox: Arc<Mailbox>,
    /// The last stored event that was handed out.
    cursor: u64,
    /// Events up to here come from the store, before anything more from the mailbox.
    replay_to: u64,
    /// Read from the store, and not handed out yet.
    page: VecDeque<StoredEvent>,
    latest_delta: Option<Instant>,
    is_in_a_burst: bool,
}

impl Subscriber {
    /// It wants the events after `after`. The mailbox gets those after `last_seq`.
    pub(crate) fn new(
        store: Store,
        session_id: SessionId,
        mailbox: Arc<Mailbox>,
        after: u64,
        last_seq: u64,
    ) -> Self {
        Self {
            store,
            session_id,
            mailbox,
            cursor: after.min(last_seq),
            replay_to: last_seq,
            page: VecDeque::new(),
            latest_delta: None,
            is_in_a_burst: false,
        }
    }

    /// Pauses for a moment if small deltas are coming fast, so that fewer lines are sent.
    pub async fn let_a_burst_merge(&mut self) {
        if std::mem::take(&mut self.is_in_a_burst) {
            tokio::time::sleep(BURST / 3).await;
        }
    }

    /// Resolves when there may be more to take. False if the session has been deleted.
    pub async fn wait(&self) -> bool {
        self.mailbox.wait().await
    }

    /// The next event, if one is there now.
    pub async fn take(&mut self) -> Result<Option<Box<RawValue>>, StoreError> {
        loop {
            if self.cursor < self.replay_to && self.page.is_empty() {
                let page = self.store.replay(&self.session_id, self.cursor, CHUNK_BYTES).await?;
                self.page = page.into_iter().filter(|event| event.seq <= self.replay_to).collect();
            }
            let replayed = self.page.pop_front().map(Item::Stored);
            let item = replayed.or_else(|| self.mailbox.queue.lock().pop());
            match item {
                None => return Ok(None),
                Some(Item::StoredUpTo(seq)) => self.replay_to = seq,
                Some(Item::Stored(event)) if event.seq <= self.cursor => {}
                Some(Item::Stored(event)) => {
                    self.cursor = event.seq;
                    self.is_in_a_burst = false;
                    return Ok(Some(event.json.as_ref().to_owned()));
                }
                Some(Item::Live { turn_id, event }) => {
                    let earlier = self.latest_delta.replace(Instant::now());
                    self.is_in_a_burst = text_bytes(&event) < SMALL_DELTA_BYTES
                        && earlier.is_some_and(|at| at.elapsed() < BURST);
                    let event = Event::new(&self.session_id, &turn_id, None, *event);
                    return Ok(Some(to_raw_value(&event)?));
                }
            }
        }
    }
}
