//! Checking that no record was edited, moved or removed.

use std::{
    fmt, io,
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use serde::Serialize;

use super::{
    head::{Head, Link, starts_record},
    lines::Line,
    note::SignedCheckpoint,
    segments::Snapshot,
    tree::{Hash, Tree},
};

/// What [`verify`] found.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// How many records chain up, before the fault if there is one.
    pub records: u64,
    pub torn: Vec<Torn>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<Fault>,
}

/// A line that a crash cut short. It is no fault.
#[derive(Debug, Serialize)]
pub struct Torn {
    /// The record before it.
    pub after: u64,
    /// The file that it was moved to; none if it still ends the log.
    pub set_aside: Option<String>,
    /// The line had been a whole record, which the store has a checkpoint of.
    pub lost_record: bool,
}

/// The first bad record.
#[derive(Debug, Serialize)]
pub struct Fault {
    pub seq: u64,
    #[serde(flatten)]
    pub kind: FaultKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
}

/// What is wrong with a bad record.
#[derive(Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum FaultKind {
    Unreadable,
    OutOfPlace {
        found: u64,
    },
    /// The next record does not hold this one's hash. Either of the two may have been edited.
    Edited,
    DiffersFromCheckpoint,
    CutOff {
        checkpoint: u64,
    },
    /// The records up to this one are not those that a checkpoint was signed for.
    Rewritten,
}

/// Checks the chain from record `from` on, and its end against the checkpointed head.
pub fn verify(log: &Snapshot, checkpoint: Option<&Head>, from: u64) -> io::Result<Report> {
    let mut verifier = Verifier::new(checkpoint, from);
    verifier.report.fault = verifier.walk(log)?;
    Ok(verifier.report)
}

/// As [`verify`] from the first record, and checks that the log begins with all that `signed` stands for.
pub fn verify_signed(
    log: &Snapshot,
    checkpoint: Option<&Head>,
    signed: &SignedCheckpoint,
) -> io::Result<Report> {
    let mut verifier = Verifier::new(checkpoint, 1);
    verifier.tree = Some(Tree::default());
    verifier.signed = Some((signed.size, signed.root));
    verifier.report.fault = verifier.walk(log)?;
    Ok(verifier.report)
}

pub(super) struct Verifier<'a> {
    checkpoint: Option<&'a Head>,
    from: u64,
    /// None until record `from` is reached.
    head: Option<Head>,
    /// The file and line number of the head's record.
    previous_line: Option<(PathBuf, u64)>,
    /// Of the records so far, if it is wanted.
    tree: Option<Tree>,
    /// The size and the root of a signed checkpoint.
    signed: Option<(u64, Hash)>,
    /// The record before `from`, if that has been signed.
    signed_head: Option<Head>,
    /// The last record that was passed over, before `from`.
    skipped: u64,
    report: Report,
}

impl<'a> Verifier<'a> {
    fn new(checkpoint: Option<&'a Head>, from: u64) -> Self {
        Self {
            checkpoint,
            from,
            head: (from <= 1).then(Head::default),
            previous_line: None,
            tree: None,
            signed: None,
            signed_head: None,
            skipped: 0,
            report: Report::default(),
        }
    }

    /// For the records after `head`, which is the last in `tree`.
    pub(super) fn after(head: Head, tree: Tree, checkpoint: Option<&'a Head>) -> Self {
        let from = head.seq + 1;
        Self { tree: Some(tree), signed_head: Some(head), ..Self::new(checkpoint, from) }
    }

    /// The head and the tree, with all of the log's records.
    pub(super) fn grow(mut self, log: &Snapshot) -> io::Result<Result<(Head, Tree), Fault>> {
        let fault = self.walk(log)?;
        let head = self.head.or(self.signed_head).unwrap_or_default();
        Ok(fault.map_or(Ok((head, self.tree.unwrap_or_default())), Err))
    }

    fn walk(&mut self, log: &Snapshot) -> io::Result<Option<Fault>> {
        let fault = log.forwards(|file, number, line| match self.step(file, number, &line) {
            Ok(()) => ControlFlow::Continue(()),
            Err(fault) => ControlFlow::Break(fault),
        })?;
        Ok(fault.or_else(|| self.cut_tail()))
    }

    /// Checks one line against the head so far, and makes it the head.
    fn step(&mut self, file: &Path, number: u64, line: &Line) -> Result<(), Fault> {
        let here = |seq, kind| Fault { seq, kind, file: Some(file.to_owned()), line: Some(number) };
        let (link, head) = match (Link::parse(&line.text), &self.head) {
            (Some(link), Some(head)) => (link, head.clone()),
            // The first record to be checked is taken at its word about the one before it.
            (Some(link), None) if link.seq >= self.from => {
                if self
                    .signed_head
                    .as_ref()
                    .is_some_and(|it| link.seq == self.from && it.hash != link.prev)
                {
                    return Err(Fault::of_the_log(self.from - 1, FaultKind::Rewritten));
                }
                let hash = link.prev.clone();
                (link, Head { seq: self.from - 1, hash })
            }
            (Some(link), None) => {
                self.skipped = link.seq;
                let is_another =
                    |it: &Head| it.seq == link.seq && *it != Head::of(link.seq, &line.text);
                return match self.signed_head.as_ref().is_some_and(is_another) {
                    true => Err(Fault::of_the_log(link.seq, FaultKind::Rewritten)),
                    false => Ok(()),
                };
            }
            (None, None) => return Ok(()),
            (None, Some(head)) if line.has_newline => {
                return Err(here(head.seq + 1, FaultKind::Unreadable));
            }
            // A last line with no newline was being written when the process died.
            (None, Some(head)) => {
                let lost_record = self.checkpoint.is_some_and(|known| {
                    known.seq == head.seq + 1 && starts_record(&line.text, known.seq)
                });
                self.report.torn.push(Torn { after: head.seq, set_aside: None, lost_record });
                return Ok(());
            }
        };
        if link.seq != head.seq + 1 {
            return Err(here(head.seq + 1, FaultKind::OutOfPlace { found: link.seq }));
        }
        if link.prev != head.hash {
            return Err(match self.previous_line.take() {
                Some((file, line)) => Fault {
                    seq: head.seq,
                    kind: FaultKind::Edited,
                    file: Some(file),
                    line: Some(line),
                },
                None => here(link.seq, FaultKind::Edited),
            });
        }
        let next = Head::of(link.seq, &line.text);
        if let Some(checkpoint) = self.checkpoint.filter(|checkpoint| checkpoint.seq == link.seq)
            && checkpoint.hash != next.hash
            && link.replaces.as_ref() != Some(&checkpoint.hash)
        {
            return Err(here(link.seq, FaultKind::DiffersFromCheckpoint));
        }
        if let Some(tree) = &mut self.tree {
            tree.push(&line.text);
            if self.signed.is_some_and(|(size, root)| size == tree.size && root != tree.root()) {
                return Err(Fault::of_the_log(link.seq, FaultKind::Rewritten));
            }
        }
        if link.event == "repair" {
            self.report.torn.push(Torn {
                after: head.seq,
                set_aside: link.set_aside,
                lost_record: link.replaces.is_some(),
            });
        }
        self.report.records += 1;
        self.head = Some(next);
        self.previous_line = Some((file.to_owned(), number));
        Ok(())
    }

    /// The fault of a log that ends before the checkpoint.
    fn cut_tail(&self) -> Option<Fault> {
        if let Some(signed) =
            self.signed_head.as_ref().filter(|it| self.head.is_none() && self.skipped < it.seq)
        {
            return Some(Fault::of_the_log(
                self.skipped + 1,
                FaultKind::CutOff { checkpoint: signed.seq },
            ));
        }
        let last = self.head.as_ref().map_or(self.from.saturating_sub(1), |head| head.seq);
        let ends_torn = self
            .report
            .torn
            .last()
            .is_some_and(|torn| torn.set_aside.is_none() && torn.lost_record);
        let of_the_store =
            self.checkpoint.map(|it| it.seq).filter(|seq| last + u64::from(ends_torn) < *seq);
        let checkpoint =
            of_the_store.or(self.signed.map(|(size, _)| size).filter(|size| last < *size))?;
        Some(Fault::of_the_log(last + 1, FaultKind::CutOff { checkpoint }))
    }
}

impl Fault {
    fn of_the_log(seq: u64, kind: FaultKind) -> Self {
        Self { seq, kind, file: None, line: None }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "record {} ", self.seq)?;
        match self.kind {
            FaultKind::Unreadable => write!(f, "is damaged: the line is not an audit record"),
            FaultKind::OutOfPlace { found } => {
                write!(f, "was removed or moved: record {found} stands in its place")
            }
            FaultKind::Edited => {
                write!(f, "was edited: it does not chain to record {}", self.seq + 1)
            }
            FaultKind::DiffersFromCheckpoint => {
                write!(f, "was edited: it differs from the checkpoint in the store")
            }
            FaultKind::Rewritten => {
                write!(
                    f,
                    "or one before it is not what was signed: the log was rewritten, or is another"
                )
            }
            FaultKind::CutOff { checkpoint } => {
                write!(f, "is missing: the log was cut, and had reached record {checkpoint}")
            }
        }?;
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, " ({}, line {line})", file.display()),
            _ => Ok(()),
        }
    }
}
