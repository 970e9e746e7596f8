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
                // A command has made a checkpoint of a line that the daemon had yet to mirror.
                Some(link) if link.seq <= mirror.checkpoint.head.seq => {}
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

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// Four chained lines, and a mirror whose checkpoint is the first.
    fn log() -> ([String; 4], Mirror) {
        let mut heads = vec![Head::default()];
        let lines = [1, 2, 3, 4].map(|seq| {
            let prev = &heads[heads.len() - 1].hash;
            let line = format!(r#"{{"seq":{seq},"prev":"{prev}","event":"tool"}}"#);
            heads.push(Head::of(seq, line.as_bytes()));
            line + "\n"
        });
        let checkpoint = Checkpoint { head: heads[1].clone(), settled: 0 };
        let mirror = Mirror::new(checkpoint, &lines[1..].concat());
        (lines, mirror)
    }

    /// The file's content after its restoration, and whether it had debris.
    fn restored(mirror: &Mirror, content: &str, rotated_seq: u64) -> Option<(String, bool)> {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(content.as_bytes()).unwrap();
        let found = mirror.restoration(&file, content.len() as u64, rotated_seq).unwrap()?;
        Some((content[..found.sound_bytes as usize].to_owned() + &found.missing, found.has_debris))
    }

    #[test]
    fn a_cut_anywhere_after_the_checkpoint_is_undone() {
        let (lines, mirror) = log();
        let whole = lines.concat();
        for length in lines[0].len()..whole.len() {
            assert_eq!(restored(&mirror, &whole[..length], 0), Some((whole.clone(), false)));
        }
        assert_eq!(restored(&mirror, &whole, 0), None);
    }

    #[test]
    fn zeros_in_place_of_a_line_are_debris() {
        let (lines, mirror) = log();
        let holed = [&*lines[0], &"\0".repeat(lines[1].len()), &lines[2], &lines[3]].concat();
        assert_eq!(restored(&mirror, &holed, 0), Some((lines.concat(), true)));
    }

    #[test]
    fn a_rotated_files_lines_are_not_restored_again() {
        let (lines, mirror) = log();
        assert_eq!(restored(&mirror, "", 2), Some((lines[2..].concat(), false)));
    }

    #[test]
    fn what_no_power_cut_does_is_left_for_verify() {
        let (lines, mirror) = log();
        let edited = |line: &str| line.replace("tool", "hook");
        for content in [String::new(), edited(&lines[0]), lines[0].clone() + &edited(&lines[1])] {
            assert_eq!(restored(&mirror, &content, 0), None);
        }
    }

    #[test]
    fn it_keeps_only_lines_that_chain_up_from_the_checkpoint() {
        let (lines, mirror) = log();
        let gapped = Mirror::new(mirror.checkpoint, &[&*lines[0], &lines[1], &lines[3]].concat());
        assert_eq!(gapped.head().seq, 2);
    }
}
