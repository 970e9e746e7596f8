//! The relay from a session to its subscribers. Publishing never waits, and each subscriber's
//! queue is bounded in bytes: past the bound, a stored event becomes a note to read it from the
//! store, and a live one becomes `lagged`.

mod feed;
mod mailbox;
#[cfg(test)]
mod properties;
mod subscriber;

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use turnhouse_engine::TurnId;
use turnhouse_protocol::EventKind;
use turnhouse_store::StoredEvent;

pub(crate) use self::mailbox::Mailbox;
use self::mailbox::{Item, Queue};
pub use self::{feed::LiveFeed, subscriber::Subscriber};

/// Puts each of a session's events in the mailbox of each of its subscribers.
pub(crate) struct Relay {
    /// The bytes that may wait in one mailbox.
    bound: usize,
    state: Mutex<RelayState>,
}

#[derive(Default)]
struct RelayState {
    mailboxes: Vec<Weak<Mailbox>>,
    streaming: Option<Streaming>,
}

/// The turn that has shown live events since its last stored one.
struct Streaming {
    turn_id: TurnId,
    /// The deltas of its reply, for whoever joins. They have the bound of a mailbox, and end in `lagged` past it.
    so_far: Queue,
}

impl Relay {
    pub(crate) fn new(bound: usize) -> Self {
        Self { bound, state: Mutex::default() }
    }

    /// A mailbox that begins with `first`, and gets every event from now on.
    pub(crate) fn join(&self, first: Vec<(TurnId, EventKind)>) -> Arc<Mailbox> {
        let mailbox = Arc::<Mailbox>::default();
        let mut state = self.state.lock();
        let mut queue = mailbox.queue.lock();
        first.into_iter().for_each(|(turn_id, event)| queue.push(Item::live(&turn_id, event)));
        if let Some(Streaming { turn_id, so_far }) = &state.streaming {
            queue.push(Item::live(turn_id, EventKind::replaying()));
            so_far.items.iter().for_each(|item| queue.push(item.clone()));
        }
        drop(queue);
        state.mailboxes.retain(|mailbox| mailbox.strong_count() > 0);
        state.mailboxes.push(Arc::downgrade(&mailbox));
        mailbox
    }

    /// Passes on an event that has been stored.
    pub(crate) fn publish(&self, turn_id: &TurnId, kind: &EventKind, event: &StoredEvent) {
        let mut state = self.state.lock();
        // A steering prompt comes in the middle of a reply.
        state
            .streaming
            .take_if(|it| it.turn_id == *turn_id && !matches!(kind, EventKind::Steered { .. }));
        state.each(|queue| queue.add_stored(event, self.bound));
    }

    /// Passes on an event that is not stored.
    pub(crate) fn show(&self, turn_id: &TurnId, event: EventKind) {
        let mut state = self.state.lock();
        if event.class().is_stored {
            // It could not be stored, so it must not be dropped: there is no copy to fall back on.
            state.streaming.take_if(|it| it.turn_id == *turn_id);
            return state.each(|queue| queue.push(Item::live(turn_id, event.clone())));
        }
        let streaming = state.streaming.get_or_insert_with(|| Streaming {
            turn_id: turn_id.clone(),
            so_far: Queue::default(),
        });
        if matches!(event, EventKind::TextDelta { .. } | EventKind::ThinkingDelta { .. }) {
            streaming.so_far.add_live(turn_id, &event, self.bound);
        }
        state.each(|queue| queue.add_live(turn_id, &event, self.bound));
    }

    pub(crate) fn has_subscriber(&self) -> bool {
        self.state.lock().mailboxes.iter().any(|mailbox| mailbox.strong_count() > 0)
    }

    /// Tells the subscribers that no more events will come.
    pub(crate) fn close(&self) {
        self.state.lock().each(|queue| queue.is_closed = true);
    }
}

impl RelayState {
    fn each(&mut self, mut change: impl FnMut(&mut Queue)) {
        self.mailboxes.retain(|mailbox| {
            mailbox.upgrade().map(|mailbox| mailbox.deliver(&mut change)).is_some()
        });
    }
}
