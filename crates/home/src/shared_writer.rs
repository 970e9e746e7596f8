//! A writer with a thread of its own, which a lone caller may use without that thread.
//!
//! The thread gives group commit, and keeps a slow disk from holding up other work. With one turn
//! running and a fast disk it gives neither, and waking it costs more than the write.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

/// After a write that took longer, the thread makes them all until a sync takes less.
const QUICK: Duration = Duration::from_millis(1);

/// Says whether the process has only one thing to do. It must be cheap.
pub type IsAlone = std::sync::Arc<dyn Fn() -> bool + Send + Sync>;

pub struct SharedWriter<W> {
    state: Mutex<State<W>>,
    /// What has been handed to the thread, and must be written before anything else.
    queued: AtomicUsize,
    is_alone: IsAlone,
}

struct State<W> {
    writer: W,
    is_quick: bool,
}

impl<W> SharedWriter<W> {
    pub fn new(writer: W, is_alone: IsAlone) -> Self {
        Self { state: State { writer, is_quick: false }.into(), queued: 0.into(), is_alone }
    }

    /// Writes on the caller's thread if that will hold up nothing. `write` must wait for no lock,
    /// and gives none if it would have to.
    pub fn try_here<T>(&self, write: impl FnOnce(&mut W) -> Option<T>) -> Option<T> {
        let mut state = self.state.try_lock()?;
        let is_free = self.queued.load(Ordering::SeqCst) == 0 && (self.is_alone)();
        (is_free && state.is_quick).then(|| state.timed(false, write))?
    }

    /// Call this before each write that is sent to the thread.
    pub fn queue(&self) {
        self.queued.fetch_add(1, Ordering::SeqCst);
    }

    /// For the thread, with the number of queued writes that it has taken, and whether any of them
    /// waits for the disk.
    pub fn in_turn(&self, count: usize, syncs: bool, write: impl FnOnce(&mut W)) {
        let mut state = self.state.lock();
        self.queued.fetch_sub(count, Ordering::SeqCst);
        state.timed(syncs, write);
    }
}

impl<W> State<W> {
    fn timed<T>(&mut self, syncs: bool, write: impl FnOnce(&mut W) -> T) -> T {
        let began = Instant::now();
        let written = write(&mut self.writer);
        // A write that stays in the page cache is quick on any disk.
        self.is_quick = began.elapsed() < QUICK && (syncs || self.is_quick);
        written
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, atomic::AtomicBool};

    use super::*;

    #[test]
    fn a_caller_writes_only_when_it_is_alone_and_overtakes_nothing() {
        let is_alone = Arc::new(AtomicBool::new(true));
        let seen = is_alone.clone();
        let shared = SharedWriter::new((), Arc::new(move || seen.load(Ordering::SeqCst)));
        let may_write = |is_quick| {
            shared.state.lock().is_quick = is_quick;
            shared.try_here(|()| Some(())).is_some()
        };
        assert!(may_write(true) && !may_write(false));
        shared.queue();
        assert!(!may_write(true));
        shared.in_turn(1, true, |()| assert!(shared.try_here(|()| Some(())).is_none()));
        assert!(may_write(true));
        is_alone.store(false, Ordering::SeqCst);
        assert!(!may_write(true));
    }
}
