//! What is at a path, as far as undo compares it.

use std::{
    fmt,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use rusqlite::{
    Row, ToSql,
    types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef},
};
use rustix::fs::{FileType, Stat};
use sha2::{Digest as _, Sha256};

/// The SHA-256 of a file's bytes, or of a link's target.
pub type Digest = [u8; 32];

pub(crate) fn digest(bytes: &[u8]) -> Digest {
    Sha256::digest(bytes).into()
}

/// The default is that nothing is there.
#[derive(Clone, Copy, Debug, Default)]
pub struct State {
    /// With the file's type, as `stat` gives it.
    pub(crate) mode: u32,
    pub(crate) owner: (u32, u32),
    /// None for a folder, and for what was not read.
    pub digest: Option<Digest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Absent,
    File,
    Link,
    Folder,
    /// A socket, a FIFO or a device.
    Special,
}

/// Why a change cannot be undone. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    Ignored = 1,
    Secret = 2,
    Large = 3,
    Full = 4,
    Unreadable = 5,
    Special = 6,
    /// Git's own folder, or Turnhouse's.
    Apart = 7,
    Concurrent = 8,
    AfterCrash = 9,
    MovedIn = 10,
}

impl State {
    pub(crate) fn of(stat: &Stat, digest: Option<Digest>) -> Self {
        Self { mode: stat.st_mode, owner: (stat.st_uid, stat.st_gid), digest }
    }

    pub fn kind(&self) -> Kind {
        match FileType::from_raw_mode(self.mode) {
            _ if self.mode == 0 => Kind::Absent,
            FileType::RegularFile => Kind::File,
            FileType::Symlink => Kind::Link,
            FileType::Directory => Kind::Folder,
            _ => Kind::Special,
        }
    }

    pub fn permissions(&self) -> u32 {
        self.mode & 0o7777
    }

    /// Whether the two are known to be the same. The owner is put back, but is no change by itself.
    pub(crate) fn matches(&self, other: &Self) -> bool {
        self.is_known() && (self.mode, self.digest) == (other.mode, other.digest)
    }

    pub(crate) fn is_known(&self) -> bool {
        self.digest.is_some() || matches!(self.kind(), Kind::Absent | Kind::Folder)
    }

    /// Reads the four columns from `first` on: the mode, the user, the group and the digest.
    pub(crate) fn from_row(row: &Row<'_>, first: usize) -> rusqlite::Result<Self> {
        let owner = (row.get(first + 1)?, row.get(first + 2)?);
        Ok(Self { mode: row.get(first)?, owner, digest: row.get(first + 3)? })
    }
}

/// A number that changes whenever the file does. No program can set the time in it.
pub(crate) fn stamp(stat: &Stat) -> i64 {
    let changed = stat.st_ctime.wrapping_mul(1_000_000_000).wrapping_add(stat.st_ctime_nsec as i64);
    changed ^ stat.st_ino.cast_signed().rotate_left(21) ^ stat.st_size.rotate_left(42)
}

pub(crate) fn changed_at(stat: &Stat) -> SystemTime {
    UNIX_EPOCH + Duration::new(stat.st_ctime.max(0).cast_unsigned(), stat.st_ctime_nsec as u32)
}

/// Whether it changed so lately that it could change again and keep its stamp, since the clock of its
/// file system moves in steps.
pub(crate) fn is_racy(stat: &Stat, now: SystemTime) -> bool {
    let step = Duration::from_millis(if stat.st_ctime_nsec == 0 { 2000 } else { 20 });
    changed_at(stat) + step > now
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ignored => "it matches a .gitignore, so undo keeps no copy",
            Self::Secret => "it matches secret_files, so undo keeps no copy",
            Self::Large => "it is too large for undo; see max_file_bytes under [undo]",
            Self::Full => {
                "the folder holds more than undo has room for; see max_bytes under [undo]"
            }
            Self::Unreadable => "it could not be read, so undo has no copy",
            Self::Special => "it is a socket, a FIFO or a device",
            Self::Apart => "undo never touches git's own files",
            Self::Concurrent => {
                "another session was running a command here, and may have changed it"
            }
            Self::AfterCrash => "it has changed since the turn was cut short",
            Self::MovedIn => {
                "it was moved from where undo cannot put it back, so this is its only copy"
            }
        })
    }
}

impl ToSql for Gap {
    fn to_sql(&self, to: Assign<'_>) -> rusqlite::Result<()> {
        (*self as i64).to_sql(to)
    }
}

impl FromSql for Gap {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        use Gap::*;
        let number = value.as_i64()?;
        let all = [
            Ignored, Secret, Large, Full, Unreadable, Special, Apart, Concurrent, AfterCrash,
            MovedIn,
        ];
        all.into_iter().find(|gap| *gap as i64 == number).ok_or(FromSqlError::OutOfRange(number))
    }
}
