//! What a running turn holds, how it records events, and how it is stopped.

use std::{
    collections::HashSet,
    sync::{Arc, OnceLock, atomic::AtomicUsize},
};

use parking_lot::Mutex;
use tokio::{
    sync::SetOnce,
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;
use turnhouse_host::Scope;
use turnhouse_protocol::{Content, ErrorCode, EventKind, TurnError};
use turnhouse_tools::Workspace;

use crate::{
    Engine, Halt, History, Journal, Ledger, Lineage, Model, TurnSpec, budget::Spent,
    context::Gauge, dispatch::Seen, library::Index, prompt, rejection::Exclusions,
};

type Notice = dyn Fn(&str, String) + Send + Sync;

/// Shared by the calls of a round, which run at the same time. No lock is held across a wait.
pub(crate) struct Turn<'a, J> {
    pub(crate) engine: &'a Engine,
    pub(crate) spec: &'a TurnSpec,
    pub(crate) journal: &'a J,
    pub(crate) workspace: Workspace,
    pub(crate) system: String,
    pub(crate) history: Mutex<History>,
    pub(crate) ledger: &'a Mutex<Ledger>,
    pub(crate) spent: Mutex<Spent>,
    pub(crate) seen: Mutex<Seen>,
    pub(crate) gauge: Mutex<Gauge>,
    /// What the model's server has rejected during this turn.
    pub(crate) exclusions: Mutex<Exclusions>,
    pub(crate) fallbacks_taken: AtomicUsize,
    pub(crate) lineage: Lineage,
    /// Read once, so that the tools' descriptions stay as a provider has cached them.
    pub(crate) index: OnceLock<Arc<Index>>,
    /// Set by a call that ends the turn, so that the others stop too.
    pub(crate) aborted: SetOnce<Halt>,
    deadline: Option<Instant>,
    notice: Box<Notice>,
}

impl<'a, J: Journal> Turn<'a, J> {
    pub(super) async fn prepare(
        engine: &'a Engine,
        spec: &'a TurnSpec,
        journal: &'a J,
        ledger: &'a Mutex<Ledger>,
    ) -> Result<Self, Halt> {
        let deadline = spec.budget.turn_timeout.map(|timeout| Instant::now() + timeout);
        let mut history = journal.history().await?;
        let root = || Lineage::root(&spec.session_id, std::mem::take(&mut history.allowed));
        let lineage = spec.lineage.clone().unwrap_or_else(root);
        let workspace =
            Workspace::open(spec.workspace.clone(), &lineage.family.link).map_err(|error| {
                let message = format!(
                    "the session's folder {} cannot be opened: {error}",
                    spec.workspace.root.display()
                );
                TurnError::new(ErrorCode::WorkspaceUnavailable, message)
            })?;
        let system = match &spec.system {
            Some(system) => system.clone(),
            None => prompt::default_system_prompt(&workspace).await,
        };
        Ok(Self {
            engine,
            spec,
            journal,
            workspace,
            system,
            history: history.into(),
            ledger,
            spent: Spent::toward(lineage.family.total.clone()).into(),
            seen: Mutex::default(),
            gauge: Mutex::default(),
            exclusions: Mutex::default(),
            fallbacks_taken: AtomicUsize::new(0),
            lineage,
            index: OnceLock::new(),
            aborted: SetOnce::new(),
            deadline,
            notice: once_each(journal.clone()),
        })
    }

    pub(crate) fn scope(&self) -> Scope<'_> {
        Scope {
            session_id: Some(&self.spec.session_id),
            workspace: self.workspace.local_path(),
            held: &self.lineage.held,
            notice: &*self.notice,
            ..Scope::NONE
        }
    }

    pub(crate) fn notice(&self, about: &Model, message: String) {
        (self.notice)(about.id.plugin(), message);
    }

    pub(crate) async fn read_documents(&self, content: &mut Content) {
        let max_bytes = self.spec.budget.max_request_bytes;
        for notice in self.engine.read_documents(content, max_bytes).await {
            self.notice(self.model(), notice);
        }
    }

    /// Never raced against a cancel: the ledger must see exactly what was stored.
    pub(crate) async fn record(
        &self,
        events: impl IntoIterator<Item = EventKind>,
    ) -> Result<(), Halt> {
        let events: Vec<_> = events.into_iter().collect();
        self.journal.record(&events).await?;
        for event in events {
            self.ledger.lock().observe(&event);
            self.history.lock().observe(&self.spec.turn_id, event);
        }
        Ok(())
    }

    pub(crate) fn unless_stopped<T>(
        &self,
        work: impl Future<Output = T>,
    ) -> impl Future<Output = Result<T, Halt>> {
        self.unless_stopped_or(&self.spec.cancel, work)
    }

    /// `stop` ends only a part of the turn, which sees that as a cancel. Stops are looked at first,
    /// so the turn's clock wins over a narrower one that has also run out.
    pub(crate) fn unless_stopped_or<T>(
        &self,
        stop: &CancellationToken,
        work: impl Future<Output = T>,
    ) -> impl Future<Output = Result<T, Halt>> {
        // Nearly every wait is in here, so this keeps all of the turn's futures small.
        let work = Box::pin(work);
        async move {
            tokio::select! {
                biased;
                halt = self.engine.stopped(&self.spec.cancel) => Err(halt),
                () = self.expired() => Err(self.spec.budget.expiry().into()),
                halt = self.aborted.wait() => Err(halt.clone()),
                () = stop.cancelled() => Err(Halt::Canceled),
                done = work => Ok(done),
            }
        }
    }

    async fn expired(&self) {
        match self.deadline {
            Some(deadline) if deadline > Instant::now() => sleep_until(deadline).await,
            Some(_) => {}
            None => std::future::pending().await,
        }
    }

    /// Stops the rest of the turn too, unless only the part that `stop` ends was canceled.
    pub(crate) fn halt_with(&self, stop: &CancellationToken, halt: Halt) -> Halt {
        if !(stop.is_cancelled() && matches!(halt, Halt::Canceled)) {
            let _ = self.aborted.set(halt.clone());
        }
        halt
    }
}

/// Shows each notice once a turn, however many rounds give it.
fn once_each(journal: impl Journal) -> Box<Notice> {
    let shown = Mutex::new(HashSet::new());
    Box::new(move |extension, message| {
        if shown.lock().insert(message.clone()) {
            journal.show(EventKind::notice(extension, message));
        }
    })
}
