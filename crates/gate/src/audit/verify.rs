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
    segments::Snapshot,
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
}

/// Checks the chain from record `from` on, and its end against the checkpointed head.
pub fn verify(log: &Snapshot, checkpoint: Option<&Head>, from: u64) -> io::Result<Report> {
    let head = (from <= 1).then(Head::default);
    let mut verifier =
        Verifier { checkpoint, from, head, previous_line: None, report: Report::default() };
    let fault = log.forwards(|file, number, line| match verifier.step(file, number, &line) {
        Ok(()) => ControlFlow::Continue(()),
        Err(fault) => ControlFlow::Break(fault),
    })?;
    verifier.report.fault = fault.or_else(|| verifier.cut_tail());
    Ok(verifier.report)
}

struct Verifier<'a> {
    checkpoint: Option<&'a Head>,
    from: u64,
    /// None until record `from` is reached.
    head: Option<Head>,
    /// The file and line number of the head's record.
    previous_line: Option<(PathBuf, u64)>,
    report: Report,
}

impl Verifier<'_> {
    /// Checks one line against the head so far, and makes it the head.
    fn step(&mut self, file: &Path, number: u64, line: &Line) -> Result<(), Fault> {
        let here = |seq, kind| Fault { seq, kind, file: Some(file.to_owned()), line: Some(number) };
        let (link, head) = match (Link::parse(&line.text), &self.head) {
            (Some(link), Some(head)) => (link, head.clone()),
            // The first record to be checked is taken at its word about the one before it.
            (Some(link), None) if link.seq >= self.from => {
                let hash = link.prev.clone();
                (link, Head { seq: self.from - 1, hash })
            }
            (_, None) => return Ok(()),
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
        let checkpoint = self.checkpoint?.seq;
        let last = self.head.as_ref().map_or(self.from.saturating_sub(1), |head| head.seq);
        let ends_torn = self
            .report
            .torn
            .last()
            .is_some_and(|torn| torn.set_aside.is_none() && torn.lost_record);
        (last + u64::from(ends_torn) < checkpoint).then_some(Fault {
            seq: last + 1,
            kind: FaultKind::CutOff { checkpoint },
            file: None,
            line: None,
        })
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
