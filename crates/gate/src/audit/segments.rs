//! The log's files: `audit.SEQ.jsonl` for each rotated one, named for its last record, and then
//! `audit.jsonl`.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use turnhouse_home::{Home, files};

use super::{
    head::Link,
    lines::{Backwards, Line, read_line},
};
use crate::clock;

/// A search reads a stretch this short from its start.
const SCAN_BYTES: u64 = 16 * 1024;

pub(super) fn lock(home: &Home) -> io::Result<File> {
    files::lock(&home.lock_file("audit"), clock::LOCK_TIMEOUT)
}

pub(super) fn rotated_path(home: &Home, last_seq: u64) -> PathBuf {
    home.data().join(format!("audit.{last_seq:012}.jsonl"))
}

/// The `seq` in the name of a rotated file, or `None` for any other file.
fn last_seq_of(path: &Path) -> Option<u64> {
    path.file_name()?.to_str()?.strip_prefix("audit.")?.strip_suffix(".jsonl")?.parse().ok()
}

/// The log as it was at one moment. Reading it holds up no writer.
pub struct Snapshot {
    rotated: Vec<PathBuf>,
    current: Option<Segment>,
}

/// One of the log's files, of which `length` bytes count.
pub struct Segment {
    pub path: PathBuf,
    pub file: File,
    pub length: u64,
}

impl Snapshot {
    pub fn take(home: &Home) -> io::Result<Self> {
        // A copy on read-only media cannot be locked, and has no writer either.
        let _lock = lock(home);
        Self::take_locked(home)
    }

    /// As `take`, for a caller that holds the log's lock.
    pub(super) fn take_locked(home: &Home) -> io::Result<Self> {
        let mut rotated = Vec::new();
        for entry in fs::read_dir(home.data())? {
            let path = entry?.path();
            if last_seq_of(&path).is_some() {
                rotated.push(path);
            }
        }
        rotated.sort();
        let current = match Segment::open(&home.audit_log()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            opened => Some(opened?),
        };
        Ok(Self { rotated, current })
    }

    /// A copy of a log, in files of any names and order.
    pub fn of_files(paths: &[PathBuf]) -> io::Result<Self> {
        let first_seq = |path: &PathBuf| {
            let line = Segment::open(path).and_then(|it| read_line(&mut BufReader::new(it.file)));
            let named = |error: io::Error| {
                io::Error::new(error.kind(), format!("cannot read {}: {error}", path.display()))
            };
            Ok((line.map_err(named)?.as_ref().and_then(seq_of).unwrap_or(u64::MAX), path.clone()))
        };
        let mut ordered = paths.iter().map(first_seq).collect::<io::Result<Vec<_>>>()?;
        ordered.sort();
        Ok(Self { rotated: ordered.into_iter().map(|(_, path)| path).collect(), current: None })
    }

    /// Whether `path` is one of the log's files.
    pub fn includes(home: &Home, path: &Path) -> bool {
        path == home.audit_log()
            || (path.parent() == Some(home.data()) && last_seq_of(path).is_some())
    }

    /// Its files, oldest first.
    pub fn segments(&self) -> impl Iterator<Item = io::Result<Segment>> {
        (0..=self.rotated.len()).filter_map(|index| self.segment(index).transpose())
    }

    /// The last record of the newest rotated file, or 0 if there is none.
    pub(super) fn rotated_seq(&self) -> u64 {
        self.rotated.last().and_then(|path| last_seq_of(path)).unwrap_or(0)
    }

    /// Visits every whole line, oldest first.
    pub fn for_each(&self, mut visit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        let failure =
            self.forwards(|_, _, line| match line.has_newline.then(|| visit(&line.text)) {
                Some(Err(error)) => ControlFlow::Break(error),
                _ => ControlFlow::Continue(()),
            })?;
        failure.map_or(Ok(()), Err)
    }

    /// Visits the records with a higher `seq`, oldest first.
    pub fn after(
        mut self,
        after: u64,
        mut visit: impl FnMut(u64, &[u8]) -> ControlFlow<()>,
    ) -> io::Result<()> {
        self.rotated.retain(|path| last_seq_of(path) > Some(after));
        let start = self.segment(0)?.map_or(Ok(0), |first| first.offset_before(after))?;
        let visited = self.forwards_from(start, |_, _, line| match seq_of(&line) {
            Some(seq) if seq > after => visit(seq, &line.text),
            _ => ControlFlow::Continue(()),
        });
        visited.map(drop)
    }

    /// The `seq` of the oldest record, which is above 1 once files have been archived.
    pub fn oldest_seq(&self) -> io::Result<u64> {
        let oldest = self.forwards(|_, _, line| {
            seq_of(&line).map_or(ControlFlow::Continue(()), ControlFlow::Break)
        })?;
        Ok(oldest.unwrap_or(1))
    }

    /// Puts all of it on disk, so that a power cut cannot take back what is then shown to others.
    pub fn sync(&self) -> io::Result<()> {
        // A file is synced as it is rotated.
        self.current.iter().try_for_each(|segment| segment.file.sync_data())
    }

    /// The `seq` of the newest record, or 0 if there is none.
    pub fn newest_seq(&self) -> io::Result<u64> {
        let newest = self.backwards(|line| match Link::parse(&line) {
            Some(link) => ControlFlow::Break(link.seq),
            None => ControlFlow::Continue(()),
        })?;
        Ok(newest.unwrap_or(0))
    }

    /// The last `count` lines, oldest first.
    pub fn last(&self, count: usize) -> io::Result<Vec<Vec<u8>>> {
        let mut lines = Vec::new();
        self.backwards(|line| {
            if lines.len() == count {
                return ControlFlow::Break(());
            }
            lines.push(line);
            ControlFlow::Continue(())
        })?;
        lines.reverse();
        Ok(lines)
    }

    /// Visits every line with its file and line number, oldest first, until `visit` breaks.
    pub(super) fn forwards<T>(
        &self,
        visit: impl FnMut(&Path, u64, Line) -> ControlFlow<T>,
    ) -> io::Result<Option<T>> {
        self.forwards_from(0, visit)
    }

    /// As `forwards`, from an offset in the first file.
    fn forwards_from<T>(
        &self,
        mut start: u64,
        mut visit: impl FnMut(&Path, u64, Line) -> ControlFlow<T>,
    ) -> io::Result<Option<T>> {
        for segment in self.segments() {
            let Segment { path, mut file, length } = segment?;
            let start = file.seek(SeekFrom::Start(std::mem::take(&mut start)))?;
            let mut reader = BufReader::new(file.take(length - start));
            let mut number = 0;
            while let Some(line) = read_line(&mut reader)? {
                number += 1;
                if let ControlFlow::Break(found) = visit(&path, number, line) {
                    return Ok(Some(found));
                }
            }
        }
        Ok(None)
    }

    /// Visits whole lines, newest first.
    pub(crate) fn backwards<T>(
        &self,
        mut visit: impl FnMut(Vec<u8>) -> ControlFlow<T>,
    ) -> io::Result<Option<T>> {
        for index in (0..=self.rotated.len()).rev() {
            let Some(segment) = self.segment(index)? else { continue };
            let mut lines = Backwards::new(&segment.file, segment.length);
            let _after_last_newline = lines.next()?;
            while let Some((_, line)) = lines.next()? {
                if let ControlFlow::Break(found) = visit(line) {
                    return Ok(Some(found));
                }
            }
        }
        Ok(None)
    }

    /// The rotated files in order, and then the current one if it exists.
    fn segment(&self, index: usize) -> io::Result<Option<Segment>> {
        match (self.rotated.get(index), &self.current) {
            (Some(path), _) => Segment::open(path).map(Some),
            (None, Some(Segment { path, file, length })) => {
                Ok(Some(Segment { path: path.clone(), file: file.try_clone()?, length: *length }))
            }
            (None, None) => Ok(None),
        }
    }
}

impl Segment {
    fn open(path: &Path) -> io::Result<Self> {
        if !fs::metadata(path)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let file = File::open(path)?;
        Ok(Self { path: path.to_owned(), length: file.metadata()?.len(), file })
    }

    /// The start of a line that is shortly before the first record after `after`, by bisection.
    fn offset_before(&self, after: u64) -> io::Result<u64> {
        let mut reader = BufReader::new(&self.file);
        let mut range = 0..self.length;
        while range.end.saturating_sub(range.start) > SCAN_BYTES {
            let middle = reader.seek(SeekFrom::Start(range.start.midpoint(range.end)))?;
            let start = middle + reader.skip_until(b'\n')? as u64;
            match read_line(&mut reader)?.as_ref().and_then(seq_of) {
                Some(seq) if seq <= after && start < self.length => range.start = start,
                _ => range.end = middle,
            }
        }
        Ok(range.start)
    }
}

/// None unless the line is a whole record.
fn seq_of(line: &Line) -> Option<u64> {
    #[derive(serde::Deserialize)]
    struct Numbered {
        seq: u64,
    }
    let Numbered { seq } = serde_json::from_slice(&line.text).ok()?;
    line.has_newline.then_some(seq)
}
