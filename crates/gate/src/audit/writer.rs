//! Writes the log in batches, and sees that each intent gets one outcome.

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    io,
    ops::ControlFlow,
    sync::Arc,
};

use tokio::sync::{Notify, watch};
use turnhouse_home::Home;

use super::{
    Call, Checkpoint, Durability, Link, Outcome, OutcomeKind, Record, Snapshot, Writer,
    chain::{Appender, Chain},
    log::Entry,
    segments,
};

pub(super) struct BatchWriter {
    chain: Chain,
    intents: Intents,
    checkpoints: watch::Sender<Option<Checkpoint>>,
    unsynced: Arc<Notify>,
}

struct Intents {
    /// The `seq` of each intent that has no outcome in the log, by call id.
    open: HashMap<String, u64>,
    /// Outcomes that could not be written yet.
    owed: Vec<Record>,
    knowledge: Knowledge,
}

/// What is known of the intents that others wrote.
#[derive(Clone, Copy)]
enum Knowledge {
    /// Those after this record may be open, and are ours to close.
    ToRecover(u64),
    /// Those after this record may be open, and are a daemon's to close.
    NotOurs(u64),
    Recovered,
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
        let (rotate_bytes, knowledge) = match writer {
            Writer::Daemon { rotate_bytes } => (Some(rotate_bytes), Knowledge::ToRecover(settled)),
            Writer::Command => (None, Knowledge::NotOurs(settled)),
        };
        let intents = Intents { open: HashMap::new(), owed: Vec::new(), knowledge };
        Self { chain: Chain::new(home, head, rotate_bytes), intents, checkpoints, unsynced }
    }

    pub(super) fn write(&mut self, batch: &mut Vec<Entry>) {
        self.write_with(segments::lock(&self.chain.home), batch);
    }

    /// None, with nothing done, if another process is writing.
    pub(super) fn write_at_once(&mut self, batch: &mut Vec<Entry>) -> Option<()> {
        segments::try_lock(&self.chain.home).map(|lock| self.write_with(Ok(lock), batch))
    }

    fn write_with(&mut self, lock: io::Result<File>, batch: &mut Vec<Entry>) {
        let result = self.commit(lock, batch).map_err(Arc::new);
        if let Err(error) = &result {
            tracing::error!(%error, "cannot write the audit log");
        }
        for entry in batch.drain(..) {
            let _ = entry.done.send(result.clone());
        }
    }

    /// Answers the entries that do not wait for the disk, and leaves the rest in `batch`.
    fn commit(&mut self, lock: io::Result<File>, batch: &mut Vec<Entry>) -> io::Result<()> {
        let records = batch.iter_mut().filter_map(|entry| entry.record.take()).collect();
        let records = self.intents.paired(records);
        let appender = match append(&mut self.chain, lock, &mut self.intents, &records) {
            Ok(appender) => appender,
            Err(error) => {
                self.intents.owe(records);
                return Err(error);
            }
        };
        for entry in batch.extract_if(.., |entry| entry.durability == Durability::Written) {
            let _ = entry.done.send(Ok(()));
        }
        // A sync that nobody waits for would be in the way of the next one that somebody does.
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

fn append<'a>(
    chain: &'a mut Chain,
    lock: io::Result<File>,
    intents: &mut Intents,
    records: &[Record],
) -> io::Result<Appender<'a>> {
    let mut appender = chain.open(lock?)?;
    if let Knowledge::ToRecover(settled) = intents.knowledge {
        appender.append(&interrupted_outcomes(&appender.snapshot()?, settled)?)?;
        intents.knowledge = Knowledge::Recovered;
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

impl Intents {
    /// The owed outcomes and then `records`, less any outcome whose intent was never written.
    fn paired(&mut self, records: Vec<Record>) -> Vec<Record> {
        let mut in_batch = HashSet::new();
        let mut paired = std::mem::take(&mut self.owed);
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

    fn owe(&mut self, mut unwritten: Vec<Record>) {
        unwritten.retain(|record| {
            matches!(record, Record::ProviderOutcome { call, .. } if self.open.contains_key(call.id()))
        });
        self.owed = unwritten;
    }

    fn settled(&self, head: u64) -> u64 {
        match self.knowledge {
            Knowledge::ToRecover(settled) | Knowledge::NotOurs(settled) => settled,
            Knowledge::Recovered => self.open.values().min().map_or(head, |oldest| oldest - 1),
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
        match (link.event.as_str(), serde_json::from_slice::<Call>(&line)) {
            ("provider_outcome", Ok(call)) => drop(closed.insert(call.id().to_owned())),
            ("provider_intent", Ok(call)) if !closed.remove(call.id()) => {
                outcomes.push(Record::ProviderOutcome { call, outcome: Outcome::interrupted() });
            }
            _ => {}
        }
        ControlFlow::Continue(())
    })?;
    outcomes.reverse();
    Ok(outcomes)
}
