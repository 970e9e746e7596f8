use turnhouse_engine::TurnId;
use turnhouse_protocol::EventKind;

use super::mailbox::{Item, Mailbox};

/// A mailbox for a call that belongs to no session, so that all of its events are live. As in a
/// session, deltas merge while they wait, and the reader never slows the writer.
pub struct LiveFeed {
    mailbox: Mailbox,
    bound: usize,
    /// Stands for the call, since a mailbox merges only the deltas of one turn.
    id: TurnId,
}

impl LiveFeed {
    /// `bound` is the bytes that may wait.
    pub fn new(bound: usize) -> Self {
        Self { mailbox: Mailbox::default(), bound, id: TurnId::generate() }
    }

    pub fn show(&self, event: &EventKind) {
        self.mailbox.deliver(|queue| queue.add_live(&self.id, event, self.bound));
    }

    pub fn close(&self) {
        self.mailbox.deliver(|queue| queue.is_closed = true);
    }

    /// None once it is closed and empty.
    pub async fn next(&self) -> Option<EventKind> {
        let mut is_open = true;
        loop {
            let item = self.mailbox.queue.lock().pop();
            match item {
                Some(Item::Live { event, .. }) => return Some(*event),
                _ if is_open => is_open = self.mailbox.wait().await,
                _ => return None,
            }
        }
    }
}
