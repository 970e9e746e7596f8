//! Sees that each intent in the log gets one outcome.

use std::{
    collections::{HashMap, HashSet},
    io,
    ops::ControlFlow,
};

use super::{
    chain::Appender,
    head::Link,
    provider_call::{Intent, IntentOutcome, OutcomeKind},
    record::Record,
    segments::Snapshot,
};

/// The provider calls whose outcomes the log still lacks.
pub(super) struct OpenIntents {
    /// The `seq` of each intent that has no outcome in the log, by call id.
    open: HashMap<String, u64>,
    /// Outcomes that could not be written yet.
    unwritten_outcomes: Vec<Record>,
    recovery: Recovery,
}

/// Whether the intents that an earlier process left open have been closed.
#[derive(Clone, Copy)]
pub(super) enum Recovery {
    /// Intents after this `seq` may be open, and this process must close them.
    Due(u64),
    /// Intents after this `seq` may be open, but a running daemon may yet finish them.
    LeftToDaemon(u64),
    Done,
}

impl OpenIntents {
    pub(super) fn new(recovery: Recovery) -> Self {
        Self { open: HashMap::new(), unwritten_outcomes: Vec::new(), recovery }
    }

    /// Appends `records`, after closing an earlier daemon's intents if that is due.
    pub(super) fn append(
        &mut self,
        appender: io::Result<Appender<'_>>,
        records: Vec<Record>,
    ) -> io::Result<()> {
        let records = self.paired(records);
        let appended = appender.and_then(|appender| self.append_paired(appender, &records));
        appended.inspect_err(|_| self.retry_later(records))
    }

    fn append_paired(&mut self, mut appender: Appender<'_>, records: &[Record]) -> io::Result<()> {
        if let Recovery::Due(settled) = self.recovery {
            appender.append(&interrupted_outcomes(&appender.snapshot()?, settled)?)?;
            self.recovery = Recovery::Done;
        }
        let before = appender.head().seq;
        appender.append(records)?;
        for (seq, record) in (before.saturating_add(1)..=u64::MAX).zip(records) {
            match record {
                Record::ProviderIntent(call) => self.open.insert(call.id().to_owned(), seq),
                Record::ProviderOutcome { call, .. } => self.open.remove(call.id()),
                _ => None,
            };
        }
        Ok(())
    }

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
    pub(super) fn settled(&self, head: u64) -> u64 {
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
