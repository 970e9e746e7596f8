//! What the audit log and the store have in common: one thread commits for both.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

/// How safe a write is by the time that it returns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Durability {
    /// It survives `kill -9`, and reaches the disk a moment later.
    #[default]
    Written,
    /// It survives a power cut, and so does all that was written before it.
    Synced,
}

/// Wakes a thread. Rings that come while it is busy count as one.
#[derive(Clone)]
pub struct Bell(SyncSender<()>);

impl Bell {
    /// The thread waits on the receiver, which fails once every bell has been dropped.
    pub fn new() -> (Self, Receiver<()>) {
        let (bell, rings) = sync_channel(1);
        (Self(bell), rings)
    }

    pub fn ring(&self) {
        let _ = self.0.try_send(());
    }
}
