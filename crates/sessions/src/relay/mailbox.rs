//! What waits for one subscriber.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::Notify;
use turnhouse_engine::TurnId;
use turnhouse_protocol::EventKind;
use turnhouse_store::StoredEvent;

/// What a queued item is reckoned to take, besides its text.
pub(super) const ITEM_BYTES: usize = 256;
/// Keeps small what has left the queue and is waiting at the socket.
pub(super) const CHUNK_BYTES: usize = 64 * 1024;

#[derive(Default)]
pub(crate) struct Mailbox {
    pub(super) queue: Mutex<Queue>,
    filled: Notify,
}

#[derive(Default)]
pub(super) struct Queue {
    pub(super) items: VecDeque<Item>,
    pub(super) bytes: usize,
    /// Set when a live event did not fit. More are dropped until the queue is empty.
    is_lagging: bool,
    pub(super) is_closed: bool,
}

#[derive(Clone)]
pub(super) enum Item {
    Stored(StoredEvent),
    /// The events up to this `seq` did not fit, and are to be read from the store.
    StoredUpTo(u64),
    Live {
        turn_id: TurnId,
        event: Box<EventKind>,
    },
}

impl Mailbox {
    /// Changes the queue, and wakes its reader.
    pub(super) fn deliver(&self, change: impl FnOnce(&mut Queue)) {
        change(&mut self.queue.lock());
        self.filled.notify_one();
    }

    /// Resolves when there may be more to take. False if there never will be.
    pub(super) async fn wait(&self) -> bool {
        if self.queue.lock().is_closed {
            return false;
        }
        self.filled.notified().await;
        true
    }
}

impl Queue {
    pub(super) fn add_stored(&mut self, event: &StoredEvent, bound: usize) {
        let item = Item::Stored(event.clone());
        match self.items.back_mut() {
            Some(Item::StoredUpTo(seq)) => *seq = event.seq,
            _ if self.bytes + item.bytes() <= bound => self.push(item),
            _ => self.push(Item::StoredUpTo(event.seq)),
        }
    }

    /// A delta is merged into the one before it, if that is of the same kind.
    pub(super) fn add_live(&mut self, turn_id: &TurnId, event: &EventKind, bound: usize) {
        let bytes = text_bytes(event);
        if self.is_lagging {
            return;
        }
        if self.bytes + ITEM_BYTES + bytes > bound {
            self.is_lagging = true;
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

    pub(super) fn push(&mut self, item: Item) {
        self.bytes += item.bytes();
        self.items.push_back(item);
    }

    pub(super) fn pop(&mut self) -> Option<Item> {
        let item = self.items.pop_front()?;
        self.bytes -= item.bytes();
        self.is_lagging &= !self.items.is_empty();
        Some(item)
    }
}

impl Item {
    pub(super) fn live(turn_id: &TurnId, event: EventKind) -> Self {
        Self::Live { turn_id: turn_id.clone(), event: Box::new(event) }
    }

    pub(super) fn bytes(&self) -> usize {
        ITEM_BYTES
            + match self {
                Self::Stored(event) => event.json.get().len(),
                Self::StoredUpTo(_) => 0,
                Self::Live { event, .. } => text_bytes(event),
            }
    }
}

pub(super) fn text_bytes(event: &EventKind) -> usize {
    match event {
        EventKind::TextDelta { text, .. }
        | EventKind::ThinkingDelta { text, .. }
        | EventKind::Notice { message: text, .. }
        | EventKind::ModelProgress { task: text, .. }
        | EventKind::ToolProgress { message: text, .. } => text.len(),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::value::to_raw_value;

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
                queue.add_live(&"turn".into(), &EventKind::text_delta(text.into()), BOUND);
            }
            queue.add_stored(&stored(seq), BOUND);
            assert!(queue.bytes <= BOUND + 3 * ITEM_BYTES);
        }
        let items: Vec<_> = std::iter::from_fn(|| queue.pop()).map(describe).collect();
        assert_eq!(
            items,
            ["ab", "1", "ab", "2", "ab", "up to 3", "ab", "up to 4", "lagged", "up to 1000"]
        );

        queue.add_live(&"turn".into(), &EventKind::text_delta("again".into()), BOUND);
        assert_eq!(queue.pop().map(describe).unwrap(), "again");
        assert_eq!(queue.bytes, 0);
    }
}
