//! The store's copy of the log's end, and what a power cut took from the file.

use std::{
    fs::File,
    io::{self, BufReader, Seek, SeekFrom},
};

use super::{
    head::{Checkpoint, Head, Link},
    lines::{Backwards, read_line},
};

/// What the store has of the log: a checkpoint up to which the file was synced, and the lines after it.
#[derive(Clone, Debug)]
pub struct Mirror {
    pub(super) checkpoint: Checkpoint,
    /// Each with the head that it makes, and without its newline.
    lines: Vec<(Head, String)>,
}

/// A change to the store's [`Mirror`].
#[derive(Default)]
pub struct MirrorUpdate {
    /// The lines up to here are no longer needed.
    pub checkpoint: Option<Checkpoint>,
    pub lines: String,
    /// That of the last of `lines`.
    pub last_seq: u64,
}

/// How to undo what a power cut did to the file.
pub(super) struct Restoration {
    /// The file is sound up to this offset.
    pub(super) sound_bytes: u64,
    /// Whether what follows is more than a beginning of `missing`.
    pub(super) has_debris: bool,
    pub(super) missing: String,
}

impl MirrorUpdate {
    pub fn is_empty(&self) -> bool {
        self.checkpoint.is_none() && self.lines.is_empty()
    }
}

impl Mirror {
    /// Of `lines`, it keeps those that chain up from the checkpoint.
    pub fn new(checkpoint: Checkpoint, lines: &str) -> Self {
        let mut mirror = Self { checkpoint, lines: Vec::new() };
        for line in lines.lines() {
            match Link::parse(line.as_bytes()) {
                Some(link) if link.prev == mirror.head().hash => {
                    mirror.lines.push((Head::of(link.seq, line.as_bytes()), line.to_owned()));
                }
                _ => break,
            }
        }
        mirror
    }

    /// The newest record that the log is known to have had.
    pub fn head(&self) -> &Head {
        self.lines.last().map_or(&self.checkpoint.head, |(head, _)| head)
    }

    /// Whether it has lines that the file may lack.
    pub fn has_lines(&self) -> bool {
        !self.lines.is_empty()
    }

    /// Compares the file with the mirror. `rotated_seq` is the last record of the file before it.
    ///
    /// A power cut takes lines, or leaves zeros for them, and only after the checkpoint. Any other
    /// difference is left for `verify` to find.
    pub(super) fn restoration(
        &self,
        file: &File,
        length: u64,
        rotated_seq: u64,
    ) -> io::Result<Option<Restoration>> {
        let Some(mut sound_bytes) = self.checkpoint_end(file, length, rotated_seq)? else {
            return Ok(None);
        };
        let expected = self.lines.iter().filter(|(head, _)| head.seq > rotated_seq);
        let mut expected = expected.map(|(_, line)| line).peekable();
        let mut reader = BufReader::new(file);
        reader.seek(SeekFrom::Start(sound_bytes))?;
        let has_debris = loop {
            let Some(found) = read_line(&mut reader)? else { break false };
            match expected.peek().map(|line| line.as_bytes()) {
                Some(line) if !found.has_newline && line.starts_with(&found.text) => break false,
                Some(line) if line == found.text => drop(expected.next()),
                Some(_) if Link::parse(&found.text).is_some() => return Ok(None),
                Some(_) => break true,
                None if found.text.contains(&0) => break true,
                None => {}
            }
            sound_bytes = reader.stream_position()?;
        };
        let missing: String = expected.flat_map(|line| [line, "\n"]).collect();
        let is_needed = has_debris || !missing.is_empty();
        Ok(is_needed.then_some(Restoration { sound_bytes, has_debris, missing }))
    }

    /// The offset at which the records after the checkpoint begin. None if the file does not reach it.
    fn checkpoint_end(
        &self,
        file: &File,
        length: u64,
        rotated_seq: u64,
    ) -> io::Result<Option<u64>> {
        let checkpoint = &self.checkpoint.head;
        if checkpoint.seq <= rotated_seq {
            return Ok(Some(0));
        }
        let mut lines = Backwards::new(file, length);
        let _after_last_newline = lines.next()?;
        while let Some((start, line)) = lines.next()? {
            if let Some(link) = Link::parse(&line).filter(|link| link.seq <= checkpoint.seq) {
                let is_intact = Head::of(link.seq, &line) == *checkpoint;
                return Ok(is_intact.then_some(start + line.len() as u64 + 1));
            }
        }
        Ok(None)
    }
}
