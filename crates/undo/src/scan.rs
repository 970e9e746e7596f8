//! Bringing a tree up to date with its folder.

use std::{
    collections::HashSet,
    fs, io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use ignore::WalkBuilder;
use rustix::fs::Stat;
use sha2::{Digest as _, Sha256};

use crate::{
    Result, UndoLimits,
    changes::Change,
    moves::Moves,
    place::{Image, Place},
    state::{self, Digest, Gap, Kind, State},
    tree::{Entry, Tree},
};

/// Past this many, no further folder is looked into.
const MAX_ENTRIES: usize = 200_000;
/// A larger file gets only half of a tree's room, so that media cannot crowd out the source.
const SMALL_BYTES: u64 = 1024 * 1024;
/// How much is read before it is stored.
const BATCH_BYTES: usize = 4 * 1024 * 1024;
const ROW_BYTES: usize = 2048;

/// A folder whose changes are looked for.
pub struct Scope<'a> {
    /// Canonical.
    pub root: &'a Path,
    /// Then the ignore files above it count too.
    pub is_in_a_repository: bool,
    /// Canonical paths that are not looked at.
    pub private: &'a [PathBuf],
    /// Whether no copy may be kept of the file or folder at this relative path.
    pub is_secret: &'a dyn Fn(&Path, bool) -> bool,
    /// It differs whenever `is_secret` may.
    pub secrets_key: &'a [String],
}

/// A path whose entry has been replaced.
pub(crate) struct Finding {
    pub(crate) path: PathBuf,
    pub(crate) entry: Option<Entry>,
    pub(crate) image: Image,
    /// None if only its stamp differs.
    pub(crate) change: Option<Change>,
    /// Not known of what is gone.
    pub(crate) changed_at: Option<SystemTime>,
}

/// One pass over a folder. It changes the tree in memory, and gives each batch of findings to `store`.
pub(crate) struct Scan<'a, F> {
    scope: &'a Scope<'a>,
    limits: UndoLimits,
    tree: &'a mut Tree,
    store: F,
    batch: Vec<Finding>,
    batch_bytes: usize,
    /// An ignore file has changed, or something else that decides which entries have a gap.
    has_new_rules: bool,
    /// Set while changes are a command's.
    moves: Option<Moves>,
}

/// The paths that git does not ignore: all beneath some folder, or only those right in it.
struct Included {
    paths: HashSet<PathBuf>,
    is_deep: bool,
}

impl<'a, F: FnMut(&Tree, Vec<Finding>) -> Result<()>> Scan<'a, F> {
    pub(crate) fn new(
        scope: &'a Scope<'a>,
        limits: UndoLimits,
        tree: &'a mut Tree,
        store: F,
    ) -> Self {
        Self {
            scope,
            limits,
            tree,
            store,
            batch: Vec::new(),
            batch_bytes: 0,
            has_new_rules: false,
            moves: None,
        }
    }

    /// While a command is watched, an entry keeps its coverage. Otherwise one that changed an ignore file
    /// would seem to have made, or deleted, all that this names.
    pub(crate) fn run(mut self, watched_since: Option<SystemTime>) -> Result<()> {
        let is_new = self.tree.len() == 0;
        let suspects =
            if is_new { vec![PathBuf::new()] } else { self.tree.suspects(self.scope.root) };
        let changed = suspects.iter().filter_map(|path| self.tree.get(path));
        self.moves = watched_since.map(|since| Moves::new(since, changed));
        for path in suspects {
            // It may have gone with a folder above it.
            if is_new || self.tree.get(&path).is_some() {
                self.visit(&path, None)?;
            }
        }
        let rules = Some(self.rules());
        if is_new {
            self.tree.rules = rules;
        } else if watched_since.is_none() && (self.has_new_rules || self.tree.rules != rules) {
            self.reclassify()?;
            self.tree.rules = rules;
        } else if self.has_new_rules {
            self.tree.rules = None;
        }
        (self.store)(self.tree, self.batch)
    }

    /// `included` is given for a path that has no entry yet.
    fn visit(&mut self, path: &Path, included: Option<&Included>) -> Result<()> {
        let whole: PathBuf = self.scope.root.join(path).components().collect();
        let old = self.tree.get(path).copied();
        let now = SystemTime::now();
        let found = Place::of(&whole).and_then(|place| match place {
            Some(place) => Ok(place.stat()?.map(|stat| (place, stat))),
            None => Ok(None),
        });
        let (place, stat) = match found {
            Ok(Some(found)) => found,
            Ok(None) => return self.remove(path),
            // A folder above it cannot be entered, so nothing new is known of it.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Ok(()),
            Err(error) => return Err(error.into()),
        };

        let is_ignored = match included {
            Some(included) => !included.paths.contains(&whole),
            None => old.is_some_and(|old| old.gap == Some(Gap::Ignored)),
        };
        let mut image = Image { state: State::of(&stat, None), bytes: Vec::new() };
        let mut names = Vec::new();
        let mut gap = self.gap(path, &whole, &stat, old.as_ref(), is_ignored);
        if gap.is_none() && image.state.kind() == Kind::Folder {
            // With the dot, this fails too if the folder can be listed and not entered.
            match fs::read_dir(whole.join(".")) {
                Ok(entries) => {
                    for entry in entries {
                        names.push(path.join(entry?.file_name()));
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => return self.remove(path),
                Err(error) if error.kind() != io::ErrorKind::PermissionDenied => {
                    return Err(error.into());
                }
                Err(_) if old.is_some_and(|old| old.has_children()) => {}
                Err(_) => gap = Some(Gap::Unreadable),
            }
        } else if gap.is_none() {
            match place.read_as(&stat, self.limits.max_file_bytes()) {
                Ok(read) if read.state.is_known() => image = read,
                Ok(_) => gap = Some(Gap::Large),
                Err(_) => gap = Some(Gap::Unreadable),
            }
        }
        drop(place);

        // With no copy to compare, the stamp is all that can tell of a change.
        let is_racy = gap.is_none() && state::is_racy(&stat, now);
        let stamp = (!is_racy).then(|| state::stamp(&stat));
        let entry = Entry {
            state: image.state,
            gap,
            stamp,
            size: image.bytes.len() as u64,
            inode: stat.st_ino,
        };
        // It is covered from the next command on.
        self.has_new_rules |= gap == Some(Gap::MovedIn);
        if !entry.has_children() {
            self.remove_beneath(path)?;
        }
        names.retain(|child| self.tree.get(child).is_none());
        let changed_at = Some(state::changed_at(&stat));
        if names.is_empty() {
            return self.replace(path, Some(entry), image, changed_at);
        }

        // If the scan is cut short, the next has to list the folder again.
        self.replace(path, Some(Entry { stamp: None, ..entry }), image, changed_at)?;
        names.sort();
        let walked;
        let included = match included.filter(|it| it.is_deep) {
            Some(included) => included,
            None => {
                walked = self.included(&whole, old.is_none_or(|old| !old.has_children()));
                &walked
            }
        };
        names.iter().try_for_each(|child| self.visit(child, Some(included)))?;
        self.replace(path, Some(entry), Image::default(), changed_at)
    }

    /// Why no copy is to be kept of it.
    fn gap(
        &self,
        path: &Path,
        whole: &Path,
        stat: &Stat,
        old: Option<&Entry>,
        is_ignored: bool,
    ) -> Option<Gap> {
        let kind = State::of(stat, None).kind();
        let size = stat.st_size.cast_unsigned();
        let room = self.limits.max_bytes.get() / if size > SMALL_BYTES { 4 } else { 2 };
        let others = self.tree.bytes() - old.map_or(0, |old| old.size);
        let opaque = old.filter(|old| old.state.kind() == Kind::Folder).and_then(|old| old.gap);
        match kind {
            _ if path.ends_with(".git") || self.scope.private.iter().any(|it| it == whole) => {
                Some(Gap::Apart)
            }
            _ if (self.scope.is_secret)(path, kind == Kind::Folder) => Some(Gap::Secret),
            _ if is_ignored => Some(Gap::Ignored),
            Kind::Special => Some(Gap::Special),
            // What it holds would seem to be new.
            Kind::Folder if opaque.is_some() => opaque,
            _ if self.moves.as_ref().is_some_and(|it| it.is_from_elsewhere(whole, stat, old)) => {
                Some(Gap::MovedIn)
            }
            _ if old.is_none() && self.tree.len() >= MAX_ENTRIES => Some(Gap::Full),
            Kind::File if size > self.limits.max_file_bytes() => Some(Gap::Large),
            Kind::File if others + size > room && old.is_none_or(|old| size > old.size) => {
                Some(Gap::Full)
            }
            _ => None,
        }
    }

    /// Decides anew which entries have a gap.
    fn reclassify(&mut self) -> Result<()> {
        let included = self.included(self.scope.root, true);
        let is_stale = |(path, entry): &(&PathBuf, &Entry)| {
            let is_ignored = !included.paths.contains(&self.scope.root.join(path));
            let is_secret = || (self.scope.is_secret)(path, entry.state.kind() == Kind::Folder);
            match entry.gap {
                None => is_ignored || is_secret(),
                Some(Gap::Ignored) => !is_ignored,
                Some(_) => true,
            }
        };
        let stale = self.tree.iter().skip(1).filter(is_stale).map(|(path, _)| path.clone());
        for path in Vec::from_iter(stale) {
            if self.tree.get(&path).is_some() {
                self.remove(&path)?;
                self.visit(&path, Some(&included))?;
            }
        }
        Ok(())
    }

    fn included(&self, folder: &Path, is_deep: bool) -> Included {
        let Scope { root, is_in_a_repository, private, .. } = *self.scope;
        let (target, private) = (folder.to_owned(), private.to_vec());
        let depth = folder.components().count() - root.components().count();
        // From the root, so that its ignore files count and, outside a repository, none above it does.
        let walk = WalkBuilder::new(root)
            .hidden(false)
            .ignore(false)
            .parents(is_in_a_repository)
            .require_git(is_in_a_repository)
            .max_depth((!is_deep).then_some(depth + 1))
            .sort_by_file_name(Ord::cmp)
            .filter_entry(move |entry| {
                let path = entry.path();
                (path.starts_with(&target) || target.starts_with(path))
                    && entry.file_name() != ".git"
                    && !private.iter().any(|it| it == path)
            })
            .build();
        let paths = walk.flatten().take(MAX_ENTRIES + depth + 1).map(ignore::DirEntry::into_path);
        Included { paths: paths.collect(), is_deep }
    }

    fn rules(&self) -> Digest {
        let mut hasher = Sha256::new();
        hasher.update(self.scope.secrets_key.join("\n"));
        hasher.update([u8::from(self.scope.is_in_a_repository)]);
        hasher.update(self.limits.max_file_bytes().to_le_bytes());
        hasher.update(self.limits.max_bytes.get().to_le_bytes());
        hasher.finalize().into()
    }

    fn remove(&mut self, path: &Path) -> Result<()> {
        self.remove_beneath(path)?;
        self.replace(path, None, Image::default(), None)
    }

    fn remove_beneath(&mut self, folder: &Path) -> Result<()> {
        let paths = self.tree.beneath(folder);
        paths.iter().rev().try_for_each(|path| self.replace(path, None, Image::default(), None))
    }

    fn replace(
        &mut self,
        path: &Path,
        entry: Option<Entry>,
        image: Image,
        changed_at: Option<SystemTime>,
    ) -> Result<()> {
        let old = self.tree.set(path, entry);
        let change = difference(old, entry);
        self.has_new_rules |= change.is_some() && path.ends_with(".gitignore");
        self.batch_bytes += image.bytes.len() + ROW_BYTES;
        self.batch.push(Finding { path: path.to_owned(), entry, image, change, changed_at });
        if self.batch_bytes > BATCH_BYTES {
            self.batch_bytes = 0;
            (self.store)(self.tree, std::mem::take(&mut self.batch))?;
        }
        Ok(())
    }
}

fn difference(old: Option<Entry>, new: Option<Entry>) -> Option<Change> {
    let gap = [old, new].into_iter().flatten().find_map(|entry| entry.gap);
    let [before, after] = [old, new].map(|entry| entry.map(|it| it.state).unwrap_or_default());
    let differs = match (gap, old.zip(new)) {
        (None, _) => !before.matches(&after),
        (Some(_), None) => true,
        // Git changes its own folder with nearly every command.
        (Some(Gap::Apart), _) => false,
        (Some(_), Some((old, new))) => old.stamp != new.stamp,
    };
    differs.then_some(Change { before, after, gap })
}
