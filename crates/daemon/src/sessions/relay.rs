//! The relay from a session to its subscribers. Publishing never waits, and each subscriber's
//! queue is bounded in bytes: past the bound, a stored event becomes a note to read it from the
//! store, and a live one becomes `lagged`.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::Notify;
use turnhouse_protocol::{Event, EventKind};
use turnhouse_store::{StoreError, StoredEvent};

use super::log::Session;
use crate::api::ApiError;

/// What a queued item is reckoned to take, besides its text.
const ITEM_BYTES: usize = 256;
/// Keeps small what has left the queue and is waiting at the socket.
const CHUNK_BYTES: usize = 64 * 1024;
/// Small deltas that follow each other more closely than this are given time to merge.
const BURST: Duration = Duration::from_millis(3);
const SMALL_DELTA_BYTES: usize = 16 * 1024;

pub(super) struct Relay {
    bound: usize,
    state: Mutex<RelayState>,
}

#[derive(Default)]
struct RelayState {
    mailboxes: Vec<Weak<Mailbox>>,
    /// The turn that has shown live events since its last stored one.
    streaming: Option<String>,
}

#[derive(Default)]
struct Mailbox {
    queue: Mutex<Queue>,
    filled: Notify,
}

#[derive(Default)]
struct Queue {
    items: VecDeque<Item>,
    bytes: usize,
    /// Live events are dropped until the queue is empty.
    lagging: bool,
    closed: bool,
}

enum Item {
    Stored(StoredEvent),
    StoredUpTo(u64),
    Live { turn_id: String, event: Box<EventKind> },
}

impl Relay {
    pub(super) fn new(bound: usize) -> Self {
        Self { bound, state: Mutex::default() }
    }

    pub(super) fn publish(&self, turn_id: &str, event: &StoredEvent) {
        let mut state = self.state.lock();
        state.streaming.take_if(|streaming| streaming == turn_id);
        state.each(|queue| queue.add_stored(event, self.bound));
    }

    pub(super) fn show(&self, turn_id: &str, event: EventKind) {
        let mut state = self.state.lock();
        if matches!(event, EventKind::TurnFinished(_)) {
            state.streaming.take_if(|streaming| streaming == turn_id);
            // There is no stored copy to fall back on.
            return state.each(|queue| queue.push(Item::live(turn_id, event.clone())));
        }
        state.streaming.get_or_insert_with(|| turn_id.to_owned());
        state.each(|queue| queue.add_live(turn_id, &event, self.bound));
    }

    pub(super) fn close(&self) {
        self.state.lock().each(|queue| queue.closed = true);
    }
}

impl RelayState {
    fn each(&mut self, mut change: impl FnMut(&mut Queue)) {
        self.mailboxes.retain(|mailbox| {
            let Some(mailbox) = mailbox.upgrade() else { return false };
            change(&mut mailbox.queue.lock());
            mailbox.filled.notify_one();
            true
        });
    }
}

impl Queue {
    fn add_stored(&mut self, event: &StoredEvent, bound: usize) {
        let item = Item::Stored(event.clone());
        match self.items.back_mut() {
            Some(Item::StoredUpTo(seq)) => *seq = event.seq,
            _ if self.bytes + item.bytes() <= bound => self.push(item),
            _ => self.push(Item::StoredUpTo(event.seq)),
        }
    }

    fn add_live(&mut self, turn_id: &str, event: &EventKind, bound: usize) {
        let bytes = text_bytes(event);
        if self.lagging {
            return;
        }
        if self.bytes + ITEM_BYTES + bytes > bound {
            self.lagging = true;
            return self.push(Item::live(turn_id, EventKind::lagged()));
        }
        let last = match self.items.back_mut() {
            Some(Item::Live { turn_id: last_turn, event }) if last_turn == turn_id => {
                Some(&mut **event)
            }
            _ => None,
        };
        match (last, event) {
            (Some(EventKind::TextDelta { text, .. }), EventKind::TextDelta { text: more, .. })
            | (
                Some(EventKind::ThinkingDelta { text, .. }),
                EventKind::ThinkingDelta { text: more, .. },
            ) if text.len() + bytes <= CHUNK_BYTES => {
                text.push_str(more);
                self.bytes += bytes;
            }
            _ => self.push(Item::live(turn_id, event.clone())),
        }
    }

    fn push(&mut self, item: Item) {
        self.bytes += item.bytes();
        self.items.push_back(item);
    }

    fn pop(&mut self) -> Option<Item> {
        let item = self.items.pop_front()?;
        self.bytes -= item.bytes();
        self.lagging &= !self.items.is_empty();
        Some(item)
    }
}

impl Item {
    fn live(turn_id: &str, event: EventKind) -> Self {
        Self::Live { turn_id: turn_id.to_owned(), event: Box::new(event) }
    }

    fn bytes(&self) -> usize {
        ITEM_BYTES
            + match self {
                Self::Stored(event) => event.json.get().len(),
                Self::StoredUpTo(_) => 0,
                Self::Live { event, .. } => text_bytes(event),
            }
    }
}

fn text_bytes(event: &EventKind) -> usize {
    match event {
        EventKind::TextDelta { text, .. }
        | EventKind::ThinkingDelta { text, .. }
        | EventKind::Notice { message: text, .. }
        | EventKind::ModelProgress { task: text, .. }
        | EventKind::ToolProgress { message: text, .. } => text.len(),
        _ => 0,
    }
}

pub(crate) struct Subscriber {
    session: Arc<Session>,
    mailbox: Arc<Mailbox>,
    /// The last stored event that was handed out.
    cursor: u64,
    /// Events up to here come from the store, before anything more from the queue.
    replay_to: u64,
    page: VecDeque<StoredEvent>,
    latest_delta: Option<Instant>,
    is_in_a_burst: bool,
    is_approver: bool,
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        if self.is_approver {
            self.session.approvers.leave();
        }
    }
}

impl Subscriber {
    pub(super) async fn new(
        session: Arc<Session>,
        after: u64,
        is_approver: bool,
    ) -> Result<Self, ApiError> {
        let mailbox = Arc::<Mailbox>::default();
        // With the log locked, nothing is stored between reading its end and joining the relay.
        let log = session.lock().await?;
        let replay_to = log.record().last_seq;
        {
            let mut relay = session.relay.state.lock();
            let mut queue = mailbox.queue.lock();
            log.owed_endings()
                .for_each(|(turn_id, ending)| queue.push(Item::live(turn_id, ending.clone())));
            if is_approver {
                session.approvers.join();
                log.unanswered(after)
                    .for_each(|(turn_id, request)| queue.push(Item::live(turn_id, request)));
            }
            if let Some(turn_id) = &relay.streaming {
                queue.push(Item::live(turn_id, EventKind::lagged()));
            }
            relay.mailboxes.retain(|mailbox| mailbox.strong_count() > 0);
            relay.mailboxes.push(Arc::downgrade(&mailbox));
        }
        drop(log);
        Ok(Self {
            session,
            mailbox,
            cursor: after.min(replay_to),
            replay_to,
            page: VecDeque::new(),
            latest_delta: None,
            is_in_a_burst: false,
            is_approver,
        })
    }

    pub(crate) async fn let_a_burst_merge(&mut self) {
        if std::mem::take(&mut self.is_in_a_burst) {
            tokio::time::sleep(BURST / 3).await;
        }
    }

    /// Resolves when there may be more to take. False if there never will be.
    pub(crate) async fn wait(&self) -> bool {
        if self.mailbox.queue.lock().closed {
            return false;
        }
        self.mailbox.filled.notified().await;
        true
    }

    /// The next event, if one is there now.
    pub(crate) async fn take(&mut self) -> Result<Option<Box<RawValue>>, StoreError> {
        loop {
            if self.cursor < self.replay_to && self.page.is_empty() {
                self.page = self
                    .session
                    .store
                    .events(&self.session.id, self.cursor, CHUNK_BYTES)
                    .await?
                    .into();
                self.page.retain(|event| event.seq <= self.replay_to);
            }
            let item =
                self.page.pop_front().map(Item::Stored).or_else(|| self.mailbox.queue.lock().pop());
            match item {
                None => return Ok(None),
                Some(Item::StoredUpTo(seq)) => self.replay_to = seq,
                Some(Item::Stored(event)) if event.seq <= self.cursor => {}
                Some(Item::Stored(event)) => {
                    (self.cursor, self.is_in_a_burst) = (event.seq, false);
                    return Ok(Some(event.json.as_ref().to_owned()));
                }
                Some(Item::Live { turn_id, event }) => {
                    let earlier = self.latest_delta.replace(Instant::now());
                    self.is_in_a_burst = text_bytes(&event) < SMALL_DELTA_BYTES
                        && earlier.is_some_and(|at| at.elapsed() < BURST);
                    return Ok(Some(to_raw_value(&Event::new(
                        &self.session.id,
                        &turn_id,
                        None,
                        *event,
                    ))?));
                }
            }
        }
    }
}

#[cfg(test)]
mod properties;

#[cfg(test)]
mod tests {
    use super::*;

    const BOUND: usize = 4096;

    fn stored(seq: u64) -> StoredEvent {
        StoredEvent { seq, json: to_raw_value(&"x".repeat(1000)).unwrap().into() }
    }

    fn describe(item: Item) -> String {
        match item {
            Item::Stored(event) => event.seq.to_string(),
            Item::StoredUpTo(seq) => format!("up to {seq}"),
            Item::Live { event, .. } => match *event {
                EventKind::TextDelta { text, .. } => text,
                EventKind::Lagged { .. } => "lagged".into(),
                other => panic!("{other:?}"),
            },
        }
    }

    #[test]
    fn a_stalled_queue_merges_then_lags_once_and_stays_bounded() {
        let mut queue = Queue::default();
        for seq in 1..=1000 {
            for text in ["a", "b"] {
                queue.add_live("turn", &EventKind::text_delta(text.into()), BOUND);
            }
            queue.add_stored(&stored(seq), BOUND);
            assert!(queue.bytes <= BOUND + 3 * ITEM_BYTES);
        }
        let items: Vec<_> = std::iter::from_fn(|| queue.pop()).map(describe).collect();
        assert_eq!(
            items,
            ["ab", "1", "ab", "2", "ab", "up to 3", "ab", "up to 4", "lagged", "up to 1000"]
        );

        queue.add_live("turn", &EventKind::text_delta("again".into()), BOUND);
        assert_eq!(queue.pop().map(describe).unwrap(), "again");
        assert_eq!(queue.bytes, 0);
    }
}
