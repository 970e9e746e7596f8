//! The one thread that writes the audit log and the store.
//!
//! A commit appends all queued records to `audit.jsonl`, and fails them if it cannot. It then puts
//! the same bytes in one transaction with all queued events, and syncs only the store.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::Receiver,
    },
    thread::JoinHandle,
    time::{Duration, Instant},
};

use turnhouse_gate::audit;
use turnhouse_home::Bell;
use turnhouse_store::{self as store, Opener};

/// How long a commit that nobody waited for may stay off the disk.
const SYNC_AFTER: Duration = Duration::from_millis(100);
/// How long the audit log's own file may lag behind its mirror in the store.
const SETTLE_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Committer {
    audit: audit::Writer,
    store: Option<store::Writer>,
    opener: Opener,
    sync_due: Option<Instant>,
    settle_due: Option<Instant>,
}

/// Dropping it has the thread make a last commit, and waits for that.
pub(super) struct Running {
    bell: Bell,
    is_closing: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Committer {
    pub(super) fn new(audit: audit::Writer, store: Option<store::Writer>, opener: Opener) -> Self {
        Self { audit, store, opener, sync_due: None, settle_due: None }
    }

    pub(super) fn start(self, bell: Bell, rings: Receiver<()>) -> io::Result<Running> {
        let is_closing = Arc::<AtomicBool>::default();
        let seen = is_closing.clone();
        let thread = std::thread::Builder::new().name("commit".into());
        let thread = thread.spawn(move || self.run(&rings, &seen))?;
        Ok(Running { bell, is_closing, thread: Some(thread) })
    }

    fn run(mut self, rings: &Receiver<()>, is_closing: &AtomicBool) {
        self.tidy();
        loop {
            let was_rung = match self.sync_due.into_iter().chain(self.settle_due).min() {
                Some(due) => {
                    rings.recv_timeout(due.saturating_duration_since(Instant::now())).is_ok()
                }
                None => rings.recv().is_ok(),
            };
            if is_closing.load(Ordering::SeqCst) {
                return self.commit(true);
            }
            if was_rung {
                self.commit(false);
                self.settle_due.get_or_insert_with(|| Instant::now() + SETTLE_AFTER);
            }
            self.catch_up();
        }
    }

    /// With `settles`, the audit log's own file is synced, and the mirror is emptied.
    fn commit(&mut self, settles: bool) {
        let Self { audit, store, opener, .. } = self;
        let batch = store.as_mut().map(store::Writer::take_queued);
        audit.append_queued();
        // The mirror holds the lines of one process, which is the daemon.
        if settles || *opener == Opener::Visitor {
            audit.sync();
        }
        let update = audit.take_update();
        let Some((store, batch)) = store.as_mut().zip(batch) else { return audit.sync() };
        let stored = store.commit(batch, &update, audit.awaited());
        audit.mirrored(stored.is_ok());
        store.run_chores();
    }

    /// Does what nobody waits for, once it is due.
    fn catch_up(&mut self) {
        let now = Instant::now();
        if self.settle_due.take_if(|due| *due <= now).is_some() {
            self.commit(true);
            self.tidy();
        }
        match self.store.as_mut().filter(|store| store.is_unsynced()) {
            Some(store) if self.sync_due.take_if(|due| *due <= now).is_some() => drop(store.sync()),
            Some(_) => drop(self.sync_due.get_or_insert(now + SYNC_AFTER)),
            None => self.sync_due = None,
        }
    }

    fn tidy(&mut self) {
        if self.opener == Opener::Owner && self.store.as_mut().is_some_and(|store| !store.tidy()) {
            self.settle_due = Some(Instant::now() + SETTLE_AFTER);
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.is_closing.store(true, Ordering::SeqCst);
        self.bell.ring();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
