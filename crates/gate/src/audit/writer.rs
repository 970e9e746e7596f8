//! Writes the log in batches, and sees that each intent gets one outcome.

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    io,
    ops::ControlFlow,
    sync::Arc,
};

use tokio::sync::{Notify, oneshot, watch};
use turnhouse_home::Home;

use super::{
    chain::{Appender, Chain},
    head::{Checkpoint, Link},
    record::{Intent, IntentOutcome, OutcomeKind, Record},
    segments::{self, Snapshot},
};

/// Which kind of process is appending to the log.
#[derive(Clone, Copy, Debug)]
pub enum Writer {
    /// Rotates the log, and closes the intents that the daemon before it left open.
    Daemon { rotate_bytes: u64 },
    /// A `trust` command, perhaps beside a running daemon.
    Command,
}

pub(super) type WriteResult = Result<(), Arc<io::Error>>;

/// How safe a record is by the time that its append returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// The record would survive `kill -9`. It reaches the disk a moment later.
    Written,
    /// The record would survive a power cut.
    Synced,
}

/// One item of the queue. With no record it is a flush.
pub(super) struct QueuedRecord {
    pub(super) record: Option<Record>,
    pub(super) durability: Durability,
    pub(super) done: oneshot::Sender<WriteResult>,
}

/// Appends each batch with one write, and at most one sync.
pub(super) struct BatchWriter {
    chain: Chain,
    intents: OpenIntents,
    checkpoints: watch::Sender<Option<Checkpoint>>,
    unsynced: Arc<Notify>,
}

/// The provider calls whose outcomes the log still lacks.
struct OpenIntents {
    /// The `seq` of each intent that has no outcome in the log, by call id.
    open: HashMap<String, u64>,
    /// Outcomes that could not be written yet.
    unwritten_outcomes: Vec<Record>,
    recovery: Recovery,
}

/// Whether the intents that an earlier process left open have been closed.
#[derive(Clone, Copy)]
enum Recovery {
    /// Intents after this `seq` may be open, and this process must close them.
    Due(u64),
    /// Intents after this `seq` may be open, but a running daemon may yet finish them.
    LeftToDaemon(u64),
    Done,
}

impl BatchWriter {
    pub(super) fn new(
        home: Home,
        writer: Writer,
        checkpoint: Option<Checkpoint>,
        checkpoints: watch::Sender<Option<Checkpoint>>,
        unsynced: Arc<Notify>,
    ) -> Self {
        let (head, settled) =
            checkpoint.map(|known| (known.head, known.settled)).unwrap_or_default();
        let (rotate_bytes, recovery) = match writer {
            Writer::Daemon { rotate_bytes } => (Some(rotate_bytes), Recovery::Due(settled)),
            Writer::Command => (None, Recovery::LeftToDaemon(settled)),
        };
        let intents =
            OpenIntents { open: HashMap::new(), unwritten_outcomes: Vec::new(), recovery };
        Self { chain: Chain::new(home, head, rotate_bytes), intents, checkpoints, unsynced }
    }

    pub(super) fn write(&mut self, batch: &mut Vec<QueuedRecord>) {
        self.write_with(segments::lock(&self.chain.home), batch);
    }

    /// As `write`, but returns `None` and does nothing if another process holds the lock.
    pub(super) fn write_at_once(&mut self, batch: &mut Vec<QueuedRecord>) -> Option<()> {
        segments::try_lock(&self.chain.home).map(|lock| self.write_with(Ok(lock), batch))
    }

    fn write_with(&mut self, lock: io::Result<File>, batch: &mut Vec<QueuedRecord>) {
        let result = self.commit(lock, batch).map_err(Arc::new);
        if let Err(error) = &result {
            tracing::error!(%error, "cannot write the audit log");
        }
        for entry in batch.drain(..) {
            let _ = entry.done.send(result.clone());
        }
    }

    /// Answers the entries that do not wait for the disk, and leaves the rest in `batch`.
    fn commit(&mut self, lock: io::Result<File>, batch: &mut Vec<QueuedRecord>) -> io::Result<()> {
        let records = batch.iter_mut().filter_map(|entry| entry.record.take()).collect();
        let records = self.intents.paired(records);
        let appender = match append(&mut self.chain, lock, &mut self.intents, &records) {
            Ok(appender) => appender,
            Err(error) => {
                self.intents.retry_later(records);
                return Err(error);
            }
        };
        for entry in batch.extract_if(.., |entry| entry.durability == Durability::Written) {
            let _ = entry.done.send(Ok(()));
        }
        // Nobody waits for the disk, and a sync now would only delay the next caller who does.
        if batch.is_empty() {
            self.unsynced.notify_one();
            return Ok(());
        }
        let head = appender.head().clone();
        appender.sync()?;
        let settled = self.intents.settled(head.seq);
        self.checkpoints.send_replace(Some(Checkpoint { head, settled }));
        Ok(())
    }
}

/// Opens the log and appends `records`, after closing an earlier daemon's intents if that is due.
fn append<'a>(
    chain: &'a mut Chain,
    lock: io::Result<File>,
    intents: &mut OpenIntents,
    records: &[Record],
) -> io::Result<Appender<'a>> {
    let mut appender = chain.open(lock?)?;
    if let Recovery::Due(settled) = intents.recovery {
        appender.append(&interrupted_outcomes(&appender.snapshot()?, settled)?)?;
        intents.recovery = Recovery::Done;
    }
    let before = appender.head().seq;
    appender.append(records)?;
    for (seq, record) in (before.saturating_add(1)..=u64::MAX).zip(records) {
        match record {
            Record::ProviderIntent(call) => intents.open.insert(call.id().to_owned(), seq),
            Record::ProviderOutcome { call, .. } => intents.open.remove(call.id()),
            _ => None,
        };
    }
    Ok(appender)
}

impl OpenIntents {
    /// What to append: the outcomes left from a failed write and then `records`, without any
    /// outcome whose intent never reached the log.
    fn paired(&mut self, records: Vec<Record>) -> Vec<Record> {
        let mut in_batch = HashSet::new();
        let mut paired = std::mem::take(&mut self.unwritten_outcomes);
        paired.extend(records.into_iter().filter(|record| match record {
            Record::ProviderIntent(call) => in_batch.insert(call.id().to_owned()),
            Record::ProviderOutcome { call, outcome } => {
                outcome.kind == OutcomeKind::Blocked
                    || self.open.contains_key(call.id())
                    || in_batch.contains(call.id())
            }
            _ => true,
        }));
        paired
    }

    /// Keeps the outcomes of open intents from a failed write. Its other records are dropped, since
    /// their callers are told of the failure.
    fn retry_later(&mut self, mut unwritten: Vec<Record>) {
        unwritten.retain(|record| {
            matches!(record, Record::ProviderOutcome { call, .. } if self.open.contains_key(call.id()))
        });
        self.unwritten_outcomes = unwritten;
    }

    /// The highest `seq` up to which every intent has its outcome.
    fn settled(&self, head: u64) -> u64 {
        match self.recovery {
            Recovery::Due(settled) | Recovery::LeftToDaemon(settled) => settled,
            Recovery::Done => self.open.values().min().map_or(head, |oldest| oldest - 1),
        }
    }
}

/// An outcome for each intent after `settled` that has none.
fn interrupted_outcomes(log: &Snapshot, mut settled: u64) -> io::Result<Vec<Record>> {
    let mut closed = HashSet::new();
    let mut outcomes = Vec::new();
    log.backwards(|line| {
        let Some(link) = Link::parse(&line) else { return ControlFlow::Continue(()) };
        if link.seq <= settled && link.replaces.is_none() {
            return ControlFlow::Break(());
        }
        if link.replaces.is_some() {
            // The record that was lost may have been the outcome of any intent.
            settled = 0;
        }
        match (link.event.as_str(), serde_json::from_slice::<Intent>(&line)) {
            ("provider_outcome", Ok(call)) => {
                closed.insert(call.id().to_owned());
            }
            ("provider_intent", Ok(call)) if !closed.remove(call.id()) => {
                outcomes
                    .push(Record::ProviderOutcome { call, outcome: IntentOutcome::interrupted() });
            }
            _ => {}
        }
        ControlFlow::Continue(())
    })?;
    outcomes.reverse();
    Ok(outcomes)
}
