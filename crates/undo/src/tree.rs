//! What was last seen in a folder: every path, with a copy of each file that undo covers.

use std::{
    collections::BTreeMap,
    ops::Bound,
    os::fd::{AsFd, BorrowedFd},
    path::{Path, PathBuf},
    thread,
};

use rusqlite::{Connection, params};
use rustix::fs::{self, AtFlags, Mode, OFlags};

use crate::{
    Result,
    db::{key, path_at, rows, run},
    state::{self, Digest, Gap, Kind, State},
};

/// Fewer than this are looked at sooner than a thread is started.
const ENTRIES_A_THREAD: usize = 2000;
const MAX_OPEN_FOLDERS: usize = 16;

/// The rows of one folder, in memory. They are current while the database has the same `version`.
pub(crate) struct Tree {
    pub(crate) id: i64,
    pub(crate) version: i64,
    /// A digest of all that decided which entries have a gap.
    pub(crate) rules: Option<Digest>,
    /// By relative path, which is empty for the folder itself. Nothing is beneath one that has a gap.
    entries: BTreeMap<PathBuf, Entry>,
    /// The size of the files that have a copy.
    bytes: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub(crate) state: State,
    pub(crate) gap: Option<Gap>,
    /// None if it has to be read again, whatever its stamp.
    pub(crate) stamp: Option<i64>,
    /// Of its copy.
    pub(crate) size: u64,
    pub(crate) inode: u64,
}

impl Entry {
    pub(crate) fn has_children(&self) -> bool {
        self.gap.is_none() && self.state.kind() == Kind::Folder
    }
}

impl Tree {
    pub(crate) fn load(db: &Connection, id: i64) -> Result<Self> {
        let sql = "SELECT version, rules FROM trees WHERE id = ?";
        let (version, rules) = db.query_row(sql, [id], |row| row.try_into())?;
        let entries = rows(db, "SELECT * FROM entries WHERE tree_id = ?", [id], |row| {
            let (gap, stamp, size) = (row.get(2)?, row.get(3)?, row.get(4)?);
            let (state, inode) = (State::from_row(row, 5)?, row.get::<_, i64>(9)?.cast_unsigned());
            Ok((path_at(row, 1)?, Entry { state, gap, stamp, size, inode }))
        })?;
        let bytes = entries.iter().map(|(_, entry)| entry.size).sum();
        Ok(Self { id, version, rules, entries: entries.into_iter().collect(), bytes })
    }

    pub(crate) fn get(&self, path: &Path) -> Option<&Entry> {
        self.entries.get(path)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&PathBuf, &Entry)> {
        self.entries.iter()
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(crate) fn beneath(&self, folder: &Path) -> Vec<PathBuf> {
        let after = self.entries.range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
        after.map(|(path, _)| path).take_while(|path| path.starts_with(folder)).cloned().collect()
    }

    /// In memory only. Gives the entry that was there.
    pub(crate) fn set(&mut self, path: &Path, entry: Option<Entry>) -> Option<Entry> {
        let old = match entry {
            Some(entry) => self.entries.insert(path.to_owned(), entry),
            None => self.entries.remove(path),
        };
        self.bytes = self.bytes + entry.map_or(0, |it| it.size) - old.map_or(0, |it| it.size);
        old
    }

    pub(crate) fn store(&self, db: &Connection, path: &Path, entry: Option<&Entry>) -> Result<()> {
        let Some(Entry { state, gap, stamp, size, inode }) = entry else {
            let sql = "DELETE FROM entries WHERE tree_id = ? AND path = ?";
            return run(db, sql, (self.id, key(path))).map(drop);
        };
        let State { mode, owner: (user, group), digest } = state;
        run(
            db,
            "INSERT INTO entries VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10) ON CONFLICT DO UPDATE
             SET (gap, stamp, size, mode, owner, owner_group, digest, inode)
               = (?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)",
            params![self.id, key(path), gap, stamp, size, mode, user, group, digest, inode.cast_signed()],
        )
        .map(drop)
    }

    /// The paths whose stamps differ now, in order. A folder's does when a name in it is added or removed,
    /// so nothing has to be listed. This is nearly all that a scan costs.
    pub(crate) fn suspects(&self, root: &Path) -> Vec<PathBuf> {
        let entries = Vec::from_iter(&self.entries);
        if entries.len() < 2 * ENTRIES_A_THREAD {
            return suspects_among(root, &entries);
        }
        let threads = thread::available_parallelism().map_or(1, usize::from);
        let mut shares = entries.chunks(entries.len().div_ceil(threads).max(ENTRIES_A_THREAD));
        let own = shares.next().unwrap_or_default();
        thread::scope(|scope| {
            let others = Vec::from_iter(shares.map(|it| scope.spawn(|| suspects_among(root, it))));
            let mut found = suspects_among(root, own);
            for other in others {
                found.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            found
        })
    }
}

fn suspects_among(root: &Path, entries: &[(&PathBuf, &Entry)]) -> Vec<PathBuf> {
    let open_in = |parent: BorrowedFd<'_>, path: &[u8]| {
        fs::openat(parent, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()
    };
    // Looking up one name in an open folder is much quicker than walking a whole path.
    let mut open = Vec::from_iter(open_in(fs::CWD, key(root)).map(|root| (&b""[..], root)));
    let mut suspects = Vec::new();
    for (path, entry) in entries {
        let bytes = key(path);
        let (folder, name) =
            bytes.split_at(bytes.iter().rposition(|it| *it == b'/').map_or(0, |at| at + 1));
        while open.pop_if(|(known, _)| !folder.starts_with(known)).is_some() {}
        if let Some((known, parent)) = open.last().filter(|(known, _)| *known != folder) {
            let opened = open_in(parent.as_fd(), &folder[known.len()..]);
            open.truncate(MAX_OPEN_FOLDERS - 1);
            open.extend(opened.map(|opened| (folder, opened)));
        }
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
        let parent = open.last().filter(|(known, _)| *known == folder);
        let stat = parent.and_then(|(_, parent)| fs::statat(parent, name, flags).ok());
        if stat.is_none_or(|stat| entry.stamp != Some(state::stamp(&stat))) {
            suspects.push(path.to_path_buf());
        }
    }
    suspects
}
