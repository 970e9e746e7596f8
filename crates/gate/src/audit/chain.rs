//! Appending to the log: the lock, the head, what a crash left, and rotation.

use std::{
    fs::{self, File},
    io::{self, Seek, SeekFrom, Write},
    ops::ControlFlow,
    sync::Arc,
};

use serde::Serialize;
use turnhouse_home::{Home, files};

use super::{
    head::{Head, Link, starts_record},
    lines::Backwards,
    mirror::{Mirror, Restoration},
    record::Record,
    segments::{self, Snapshot},
};
use crate::{clock, file_state::FileState};

/// What this process knows of the log between appends. Other processes may append too.
pub(super) struct Chain {
    home: Home,
    head: Head,
    rotate_bytes: Option<u64>,
    /// The file as we left it. If it differs, someone else has written, and the head is read anew.
    last_seen: Option<(Arc<File>, FileState)>,
    /// Kept until the file has been given back what it lacks of it.
    mirror: Option<Mirror>,
    /// The file, while it has lines of ours that are not on disk.
    unsynced: Option<Arc<File>>,
    /// After a sync has failed, the kernel may have dropped what it could not write, and the next
    /// would succeed without it. So nothing more is appended, and the mirror is kept.
    has_failed_a_sync: bool,
    /// The head at the latest sync and the lines after it, as far as the store has not been given them.
    unmirrored: (Option<Head>, String),
}

/// The log, locked and ready to be appended to.
pub(super) struct Appender<'a> {
    chain: &'a mut Chain,
    file: Arc<File>,
    length: u64,
    _lock: File,
}

impl Chain {
    pub(super) fn new(home: Home, mirror: Option<Mirror>, rotate_bytes: Option<u64>) -> Self {
        Self {
            home,
            head: mirror.as_ref().map(Mirror::head).cloned().unwrap_or_default(),
            rotate_bytes,
            last_seen: None,
            mirror,
            unsynced: None,
            has_failed_a_sync: false,
            unmirrored: Default::default(),
        }
    }

    pub(super) fn head(&self) -> &Head {
        &self.head
    }

    /// Looks at the path each time, so that a file that was replaced, removed or mended is noticed.
    pub(super) fn open(&mut self) -> io::Result<Appender<'_>> {
        if self.has_failed_a_sync {
            return Err(io::Error::other(
                "the disk failed to take it, so the daemon must be restarted",
            ));
        }
        let lock = segments::lock(&self.home)?;
        let now = fs::metadata(self.home.audit_log()).ok().map(|meta| FileState::of(&meta));
        let mut appender = match self.last_seen.take() {
            Some((file, seen)) if now.as_ref() == Some(&seen) => {
                Appender { chain: self, file, length: seen.length, _lock: lock }
            }
            _ => self.open_anew(lock)?,
        };
        if appender.chain.rotate_bytes.is_some_and(|limit| appender.length >= limit) {
            appender.rotate()?;
        }
        Ok(appender)
    }

    fn open_anew(&mut self, lock: File) -> io::Result<Appender<'_>> {
        let file = files::open_to_append(&self.home.audit_log())?;
        let meta = file.metadata()?;
        if !meta.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut appender =
            Appender { chain: self, file: file.into(), length: meta.len(), _lock: lock };
        let restorations = appender.restore()?;
        appender.find_head()?;
        appender.append(&restorations)?;
        // The mirror has only our own lines, so those of others have to be on disk before them.
        appender.sync()?;
        files::sync_folder(appender.chain.home.data())?;
        Ok(appender)
    }

    pub(super) fn sync(&mut self) -> io::Result<()> {
        let Some(file) = self.unsynced.take() else { return Ok(()) };
        file.sync_data().inspect_err(|_| self.has_failed_a_sync = true)?;
        self.unmirrored = (Some(self.head.clone()), String::new());
        Ok(())
    }

    /// Has the next append begin with a sync and a checkpoint, so that the mirror never has a gap.
    pub(super) fn restart_mirror(&mut self) {
        self.last_seen = None;
    }

    pub(super) fn take_unmirrored(&mut self) -> (Option<Head>, String) {
        std::mem::take(&mut self.unmirrored)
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
        let mut lines = String::new();
        for record in records {
            let seq = head.seq.saturating_add(1);
            let line = serde_json::to_string(&Line { seq, timestamp, prev: &head.hash, record })?;
            head = Head::of(seq, line.as_bytes());
            lines.extend([&line, "\n"]);
        }
        if !lines.is_empty() {
            self.write(lines.as_bytes())?;
            self.chain.head = head;
            self.chain.unmirrored.1 += &lines;
            self.chain.unsynced = Some(self.file.clone());
        }
        self.chain.last_seen = Some((self.file.clone(), FileState::of(&self.file.metadata()?)));
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        self.chain.unsynced = Some(self.file.clone());
        self.chain.sync()
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        if let Err(error) = (&*self.file).write_all(bytes) {
            // If this fails too, the next append finds a torn line and sets it aside.
            let _ = self.file.set_len(self.length);
            return Err(error);
        }
        self.length += bytes.len() as u64;
        Ok(())
    }

    /// Puts back from the mirror what a power cut took. Gives the records that say so.
    fn restore(&mut self) -> io::Result<Vec<Record>> {
        let mut records = Vec::new();
        let Some(mirror) = &self.chain.mirror else { return Ok(records) };
        let restoration =
            mirror.restoration(&self.file, self.length, self.snapshot()?.rotated_seq())?;
        if let Some(Restoration { sound_bytes, has_debris, missing }) = restoration {
            if has_debris {
                records.push(self.set_aside(sound_bytes, None)?);
            }
            self.truncate(sound_bytes)?;
            self.write(missing.as_bytes())?;
            let count = missing.lines().count();
            records.extend((count > 0).then_some(Record::Restored { records: count }));
        }
        self.chain.mirror = None;
        Ok(records)
    }

    /// Reads the head from the file, and records the repair of a torn last line.
    fn find_head(&mut self) -> io::Result<()> {
        let torn = self.torn_line()?;
        let found = self.last_record()?;
        let known = &self.chain.head;
        let tore_the_head = found.seq.saturating_add(1) == known.seq
            && torn.as_ref().is_some_and(|(_, text)| starts_record(text, known.seq));
        let replaces = tore_the_head.then(|| known.hash.clone());
        let repair = torn.map(|(start, _)| self.set_aside(start, replaces)).transpose()?;
        // A log that ends short of the head we know has lost records. Going on from our head
        // leaves a gap that `verify` will always see; going on from the file's would hide it.
        if found.seq > self.chain.head.seq || tore_the_head {
            self.chain.head = found;
        }
        self.append(&repair)
    }

    /// A last line that a crash cut short, with its offset. A whole record that lacks only its
    /// newline gets one.
    fn torn_line(&mut self) -> io::Result<Option<(u64, Vec<u8>)>> {
        match Backwards::new(&self.file, self.length).next()? {
            Some((_, text)) if Link::parse(&text).is_some() => self.write(b"\n").map(|()| None),
            last => Ok(last.filter(|(_, text)| !text.is_empty())),
        }
    }

    /// Moves the end of the file to a file of its own, and gives the record that says so.
    fn set_aside(&mut self, start: u64, replaces: Option<String>) -> io::Result<Record> {
        let name = format!("audit.{}.torn", files::stamp());
        let path = self.chain.home.data().join(&name);
        let mut aside = files::open_to_append(&path)?;
        let mut file = &*self.file;
        file.seek(SeekFrom::Start(start))?;
        let copied = io::copy(&mut file, &mut aside).and_then(|_| aside.sync_all());
        copied.inspect_err(|_| drop(fs::remove_file(&path)))?;
        let bytes = self.length - start;
        self.truncate(start)?;
        tracing::warn!(bytes, file = name, "set aside the torn end of the audit log");
        Ok(Record::Repair { set_aside: name, bytes, replaces })
    }

    fn truncate(&mut self, length: u64) -> io::Result<()> {
        self.file.set_len(length)?;
        self.length = length;
        Ok(())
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
        let rotated = segments::rotated_path(&self.chain.home, self.chain.head.seq);
        if rotated.exists() {
            return Ok(());
        }
        self.sync()?;
        let Chain { home, last_seen, .. } = &mut *self.chain;
        *last_seen = None;
        fs::rename(home.audit_log(), rotated)?;
        self.file = files::open_to_append(&home.audit_log())?.into();
        self.length = 0;
        files::sync_folder(home.data())
    }
}
