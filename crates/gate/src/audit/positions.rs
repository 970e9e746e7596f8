//! The log's files as one run of bytes, in which a line keeps its position across rotation.

use std::io::{self, BufReader, Read, Seek, SeekFrom};

use super::{
    lines::read_line,
    segments::{Segment, Snapshot},
};

/// Enough for most records in one read.
const RECORD_BYTES: usize = 1024;

pub struct Positions {
    /// Each with the position of its first byte.
    segments: Vec<(u64, Segment)>,
}

impl Positions {
    pub fn of(log: &Snapshot) -> io::Result<Self> {
        let mut end = 0;
        let mut place = |segment: Segment| {
            end += segment.length;
            (end - segment.length, segment)
        };
        let segments = log.segments().map(|it| it.map(&mut place)).collect::<io::Result<_>>()?;
        Ok(Self { segments })
    }

    /// The names and lengths of all files but the newest. Positions hold for as long as this only grows.
    pub fn layout(&self) -> String {
        let older = self.segments.split_last().map_or(&[][..], |(_, older)| older);
        let describe = |(_, Segment { path, length, .. }): &(u64, Segment)| {
            format!("{} {length}\n", path.file_name().unwrap_or_default().display())
        };
        older.iter().map(describe).collect()
    }

    /// Visits each whole line from `position` on, with its own.
    pub fn lines_from<E: From<io::Error>>(
        &self,
        position: u64,
        mut visit: impl FnMut(u64, Vec<u8>) -> Result<(), E>,
    ) -> Result<(), E> {
        for (start, Segment { file, length, .. }) in &self.segments {
            let mut file = file;
            let skipped = file.seek(SeekFrom::Start(position.saturating_sub(*start)))?;
            let mut reader = BufReader::new(file.take(length.saturating_sub(skipped)));
            loop {
                let unread = reader.get_ref().limit() + reader.buffer().len() as u64;
                let Some(line) = read_line(&mut reader)?.filter(|it| it.has_newline) else { break };
                visit(start + length - unread, line.text)?;
            }
        }
        Ok(())
    }

    /// Empty if the log ends before that.
    pub fn line_at(&self, position: u64) -> io::Result<Vec<u8>> {
        let found = self.segments.iter().rfind(|(start, _)| *start <= position);
        let Some((start, Segment { file, .. })) = found else { return Ok(Vec::new()) };
        let mut reader = BufReader::with_capacity(RECORD_BYTES, file);
        reader.seek(SeekFrom::Start(position - start))?;
        Ok(read_line(&mut reader)?.map(|line| line.text).unwrap_or_default())
    }
}
