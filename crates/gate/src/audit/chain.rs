//! Appending to the log: the lock, the head, torn lines and rotation.

use std::{
    fs::{self, File, Metadata},
    io::{self, Seek, SeekFrom, Write},
    ops::ControlFlow,
    os::unix::fs::MetadataExt,
};

use serde::Serialize;
use turnhouse_home::{Home, files};

use super::{
    head::{Head, Link, starts_record},
    lines::Backwards,
    record::Record,
    segments::{self, Snapshot},
};
use crate::clock;

/// What this process knows of the log between appends. Other processes may append too.
pub(super) struct Chain {
    pub(super) home: Home,
    head: Head,
    rotate_bytes: Option<u64>,
    /// The file as we left it. If it differs, someone else has written, and the head is read anew.
    last_seen: Option<FileState>,
}

/// Enough of the metadata to tell that a file has been written to or replaced.
#[derive(PartialEq, Eq)]
struct FileState {
    inode: u64,
    length: u64,
    modified: (i64, i64),
}

/// A last line that a crash cut short, and the name of the file that it was moved to.
struct TornLine {
    text: Vec<u8>,
    set_aside: String,
    bytes: u64,
}

/// The log, locked and ready to be appended to.
pub(super) struct Appender<'a> {
    chain: &'a mut Chain,
    file: File,
    length: u64,
    _lock: File,
}

impl Chain {
    pub(super) fn new(home: Home, head: Head, rotate_bytes: Option<u64>) -> Self {
        Self { home, head, rotate_bytes, last_seen: None }
    }

    /// Opens the file anew each time, so that one that was replaced, removed or mended is noticed.
    pub(super) fn open(&mut self, lock: File) -> io::Result<Appender<'_>> {
        let file = files::open_to_append(&self.home.audit_log())?;
        let meta = file.metadata()?;
        if !meta.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let untouched = self.last_seen.take() == Some(FileState::of(&meta));
        let mut appender = Appender { chain: self, file, length: meta.len(), _lock: lock };
        if !untouched {
            appender.find_head()?;
            files::sync_folder(appender.chain.home.data())?;
        }
        if appender.chain.rotate_bytes.is_some_and(|limit| appender.length >= limit) {
            appender.rotate()?;
        }
        appender.remember_file()?;
        Ok(appender)
    }
}

impl Appender<'_> {
    pub(super) fn head(&self) -> &Head {
        &self.chain.head
    }

    pub(super) fn snapshot(&self) -> io::Result<Snapshot> {
        Snapshot::take_locked(&self.chain.home)
    }

    /// Appends all of the records or none.
    pub(super) fn append<'r>(
        &mut self,
        records: impl IntoIterator<Item = &'r Record>,
    ) -> io::Result<()> {
        #[derive(Serialize)]
        struct Line<'a> {
            seq: u64,
            timestamp: &'a str,
            prev: &'a str,
            #[serde(flatten)]
            record: &'a Record,
        }

        let timestamp = &clock::now();
        let mut head = self.chain.head.clone();
        let mut bytes = Vec::new();
        for record in records {
            let start = bytes.len();
            let seq = head.seq.saturating_add(1);
            serde_json::to_writer(&mut bytes, &Line { seq, timestamp, prev: &head.hash, record })?;
            head = Head::of(seq, &bytes[start..]);
            bytes.push(b'\n');
        }
        self.write(&bytes)?;
        self.chain.head = head;
        self.remember_file()
    }

    /// Lets other writers in, then waits for the disk.
    pub(super) fn sync(self) -> io::Result<()> {
        drop(self._lock);
        self.file.sync_data()
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        if let Err(error) = self.file.write_all(bytes) {
            // If this fails too, the next append finds a torn line and sets it aside.
            let _ = self.file.set_len(self.length);
            return Err(error);
        }
        self.length += bytes.len() as u64;
        Ok(())
    }

    fn remember_file(&mut self) -> io::Result<()> {
        self.chain.last_seen = Some(FileState::of(&self.file.metadata()?));
        Ok(())
    }

    /// Reads the head from the file, and records the repair of a torn last line.
    fn find_head(&mut self) -> io::Result<()> {
        let torn = self.mend_last_line()?;
        let found = self.last_record()?;
        let known = &self.chain.head;
        let tore_the_head = found.seq.saturating_add(1) == known.seq
            && torn.as_ref().is_some_and(|torn| starts_record(&torn.text, known.seq));
        let replaces = tore_the_head.then(|| known.hash.clone());
        // A log that ends short of the head we know has lost records. Going on from our head
        // leaves a gap that `verify` will always see; going on from the file's would hide it.
        if found.seq > known.seq || tore_the_head {
            self.chain.head = found;
        }
        match torn {
            Some(TornLine { set_aside, bytes, .. }) => {
                self.append([&Record::Repair { set_aside, bytes, replaces }])
            }
            None => Ok(()),
        }
    }

    /// Moves a torn last line to a file of its own. A whole record that lacks only its newline gets
    /// one.
    fn mend_last_line(&mut self) -> io::Result<Option<TornLine>> {
        let Some((start, text)) = Backwards::new(&self.file, self.length).next()? else {
            return Ok(None);
        };
        if text.is_empty() {
            return Ok(None);
        }
        if Link::parse(&text).is_some() {
            return self.write(b"\n").map(|()| None);
        }
        let name = format!("audit.{}.torn", clock::file_stamp());
        let path = self.chain.home.data().join(&name);
        let mut aside = files::open_to_append(&path)?;
        self.file.seek(SeekFrom::Start(start))?;
        let copied = io::copy(&mut self.file, &mut aside).and_then(|_| aside.sync_all());
        copied.inspect_err(|_| drop(fs::remove_file(&path)))?;
        self.file.set_len(start)?;
        let bytes = self.length - start;
        self.length = start;
        tracing::warn!(bytes, file = name, "set aside a torn last line of the audit log");
        Ok(Some(TornLine { text, set_aside: name, bytes }))
    }

    fn last_record(&self) -> io::Result<Head> {
        let found = self.snapshot()?.backwards(|line| match Link::parse(&line) {
            Some(link) => ControlFlow::Break(Head::of(link.seq, &line)),
            None => ControlFlow::Continue(()),
        })?;
        Ok(found.unwrap_or_default())
    }

    /// Renames the file after its last record, and starts a new one.
    fn rotate(&mut self) -> io::Result<()> {
        let Chain { home, head, .. } = &self.chain;
        let rotated = segments::rotated_path(home, head.seq);
        if rotated.exists() {
            return Ok(());
        }
        self.file.sync_data()?;
        fs::rename(home.audit_log(), rotated)?;
        self.file = files::open_to_append(&home.audit_log())?;
        self.length = 0;
        files::sync_folder(home.data())
    }
}

impl FileState {
    fn of(meta: &Metadata) -> Self {
        Self { inode: meta.ino(), length: meta.len(), modified: (meta.mtime(), meta.mtime_nsec()) }
    }
}
