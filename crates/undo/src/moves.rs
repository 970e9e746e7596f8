//! Telling what a command has moved into a folder from what it has made there.
//!
//! A rewind removes what a command made. After `mv .env env.bak` or `mv .git old`, that would be the only
//! copy of something that it cannot put back.

use std::{collections::HashMap, fs, path::Path, time::SystemTime};

use rustix::fs::Stat;

use crate::{
    state::{Kind, State},
    tree::Entry,
};

pub(crate) struct Moves {
    /// When the command began, by the clock of the file system.
    since: SystemTime,
    /// Whether undo has a copy of each inode that may have left its place.
    is_covered: HashMap<u64, bool>,
}

impl Moves {
    pub(crate) fn new<'a>(since: SystemTime, changed: impl Iterator<Item = &'a Entry>) -> Self {
        Self { since, is_covered: changed.map(|it| (it.inode, it.gap.is_none())).collect() }
    }

    /// Whether what is at `path`, where `old` was, came from somewhere that undo does not cover.
    pub(crate) fn is_from_elsewhere(&self, path: &Path, stat: &Stat, old: Option<&Entry>) -> bool {
        let has_another_name = stat.st_nlink > 1 && State::of(stat, None).kind() != Kind::Folder;
        if has_another_name || old.is_some_and(|old| old.inode == stat.st_ino) {
            return false;
        }
        // An inode's number is soon used again, so only its age shows that it is the same file.
        let born = || fs::symlink_metadata(path).and_then(|it| it.created());
        match self.is_covered.get(&stat.st_ino) {
            Some(true) => false,
            Some(false) => !born().is_ok_and(|born| born >= self.since),
            // A draft that replaces a file is no reason to give up on that file.
            None => old.is_none() && born().is_ok_and(|born| born < self.since),
        }
    }
}
