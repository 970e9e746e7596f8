//! What a session's commands keep from one turn to the next, as the daemon holds it.
//!
//! A [`ShellSession`] begins with its session's first command, or first call to a node. It ends when the
//! session is deleted, when it has been idle for long, or with the daemon. Child agents share their root's.

mod overseer;
mod widening;

use std::{
    collections::HashMap,
    path::Path,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::join_all;
pub use overseer::{Attendance, Consents, Overseer, Question, Verdict};
pub(crate) use overseer::{Granted, Oversight, WantedHost};
use parking_lot::Mutex;
use tokio::{sync::watch, time::timeout};
use tokio_util::task::AbortOnDropHandle;
use turnhouse_gate::Gate;
use turnhouse_process::new_scratch;
use turnhouse_protocol::api::ProcessInfo;
use turnhouse_undo::Undo;
pub use widening::Widening;

use crate::{commands::Commands, remote::Link};

/// Those of all sessions, by the session's id.
pub struct ShellSessions {
    gate: Arc<Gate>,
    undo: Arc<Undo>,
    open: Mutex<HashMap<String, Open>>,
}

struct Open {
    session: Arc<ShellSession>,
    _idle_timer: AbortOnDropHandle<()>,
}

pub(crate) struct ShellSession {
    pub(crate) overseer: Arc<Overseer>,
    /// For a workspace on this machine.
    pub(crate) commands: Commands,
    /// For one on another.
    pub(crate) link: Link,
    /// How many calls are running in it.
    calls: watch::Sender<usize>,
    /// Whether a call of the running turn may have changed a file.
    has_changes: AtomicBool,
    /// Until a command has run, it has nothing to keep after the turn.
    is_kept: AtomicBool,
}

/// The way to one session's, which opens it only when it is needed.
#[derive(Clone)]
pub struct ShellHandle {
    all: Arc<ShellSessions>,
    session_id: Arc<str>,
}

/// Keeps a shell session from being idle.
pub(crate) struct InUse(pub(crate) Arc<ShellSession>);

impl ShellSessions {
    pub fn new(gate: Arc<Gate>, undo: Arc<Undo>) -> Arc<Self> {
        Arc::new(Self { gate, undo, open: Mutex::default() })
    }

    /// Where the changes to this machine's folders are recorded.
    pub fn undo(&self) -> &Arc<Undo> {
        &self.undo
    }

    pub fn of(self: &Arc<Self>, session_id: &str) -> ShellHandle {
        ShellHandle { all: self.clone(), session_id: session_id.into() }
    }

    pub async fn end_all(&self) {
        let all = std::mem::take(&mut *self.open.lock());
        join_all(all.values().map(|open| open.session.end())).await;
    }
}

impl ShellHandle {
    /// The commands that have outlasted their calls, and whose end has not been read.
    pub async fn processes(&self) -> Vec<ProcessInfo> {
        let Some(session) = self.get() else { return Vec::new() };
        [session.commands.processes(), session.link.processes().await].concat()
    }

    /// False if there is no such process.
    pub async fn kill(&self, process_id: &str) -> bool {
        let Some(session) = self.get() else { return false };
        session.commands.kill(process_id).await || session.link.kill(process_id).await
    }

    /// Whether a call may have changed a file since this was last asked, and the answer is within reach.
    pub(crate) async fn take_has_changes(&self, is_remote: bool) -> bool {
        let Some(session) = self.get() else { return false };
        session.has_changes.swap(false, Relaxed)
            && (!is_remote || session.link.open().await.is_some())
    }

    /// Closes the link to a node, unless a process there depends on it.
    pub async fn end_turn(&self) {
        match self.get() {
            Some(session) if session.is_kept.load(Relaxed) => session.link.end_turn().await,
            _ => self.end().await,
        }
    }

    /// Ends its processes, and removes its temporary folder.
    pub async fn end(&self) {
        let open = self.all.open.lock().remove(&*self.session_id);
        if let Some(open) = open {
            open.session.end().await;
        }
    }

    /// If it has to be opened, its folder goes in `scratch`, and it ends after `idle` with no call.
    pub(crate) fn enter(&self, scratch: &Path, idle: Duration) -> InUse {
        let mut all = self.all.open.lock();
        let open = all.entry(self.session_id.to_string()).or_insert_with(|| {
            let session = Arc::new(ShellSession {
                overseer: Overseer::new(self.all.gate.clone()).into(),
                commands: Commands::new(new_scratch(scratch)),
                link: Link::new(self.session_id.clone()),
                calls: watch::Sender::new(0),
                has_changes: false.into(),
                is_kept: false.into(),
            });
            let timer = end_when_idle(
                Arc::downgrade(&self.all),
                self.session_id.clone(),
                session.calls.subscribe(),
                idle,
            );
            Open { session, _idle_timer: AbortOnDropHandle::new(tokio::spawn(timer)) }
        });
        open.session.calls.send_modify(|calls| *calls += 1);
        InUse(open.session.clone())
    }

    pub(crate) fn undo(&self) -> &Arc<Undo> {
        &self.all.undo
    }

    fn get(&self) -> Option<Arc<ShellSession>> {
        Some(self.all.open.lock().get(&*self.session_id)?.session.clone())
    }
}

impl ShellSession {
    async fn end(&self) {
        self.link.close().await;
        self.commands.end().await;
        if self.is_kept.load(Relaxed) {
            self.commands.remove_scratch().await;
        }
    }
}

impl InUse {
    pub(crate) fn expect_changes(&self) {
        self.0.has_changes.store(true, Relaxed);
    }

    pub(crate) fn keep(&self) {
        self.0.is_kept.store(true, Relaxed);
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        self.0.calls.send_modify(|calls| *calls -= 1);
    }
}

async fn end_when_idle(
    all: Weak<ShellSessions>,
    id: Arc<str>,
    mut calls: watch::Receiver<usize>,
    idle: Duration,
) {
    loop {
        if timeout(idle, calls.changed()).await.is_ok() {
            continue;
        }
        let Some(all) = all.upgrade() else { return };
        // A call enters under this lock too.
        let mut open = all.open.lock();
        if *calls.borrow() == 0
            && let Some(Open { session, .. }) = open.remove(&*id)
        {
            tokio::spawn(async move { session.end().await });
            return;
        }
    }
}
