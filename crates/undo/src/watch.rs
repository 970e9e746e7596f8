//! Finding what a command changes. Its folders are scanned before it starts and after it ends.
//!
//! A scan gives what it finds to the turn that has a watch on the folder. If none has, someone else made
//! those changes, and they are not recorded. A watch is stored, so the next scan ends one that a crash left.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::{SystemTime, UNIX_EPOCH},
};

use rusqlite::Connection;
use turnhouse_home::{Durability, files};

use crate::{
    Author, Result, Undo,
    changes::{self, Change},
    db::{self, PATIENCE, key, path_at, rows, run},
    scan::{Finding, Scan, Scope},
    seen,
    state::{self, Gap, Kind},
    tree::Tree,
};

const TREES_KEPT: usize = 4;
const MAX_IGNORED_NAMED: usize = 8;

/// A command that is running. If this is dropped before it is [ended](Undo::end), it counts as a crash.
pub struct Watch {
    name: String,
    marker: PathBuf,
    /// Tells other processes that this one is alive.
    _lock: File,
}

/// A watch on a folder, as it is stored.
struct Watcher {
    root: PathBuf,
    marker: String,
    author: Author,
    /// The id of the latest change of anyone's when it began.
    last_change: i64,
    /// If its process is gone: the last time at which its command is known to have been running.
    cut_short_at: Option<SystemTime>,
}

/// What a scan is for, besides bringing the tree up to date.
#[derive(Clone, Copy)]
enum Purpose<'a> {
    Begin(&'a Watch, &'a Author),
    End(&'a Watch),
    Recover,
}

impl Watch {
    /// Whatever runs the command is to set this file's time while that lasts, and when it has ended.
    /// After a crash, that tells the command's changes from those made since.
    pub fn heartbeat(&self) -> &Path {
        &self.marker
    }
}

impl Undo {
    /// None if undo is turned off.
    pub fn begin(&self, author: &Author, scopes: &[Scope<'_>]) -> Result<Option<Watch>> {
        if !self.limits().enabled {
            return Ok(None);
        }
        let name = format!("{:016x}.watch", fastrand::u64(..));
        let marker = self.folder.join(&name);
        let watch = Watch { _lock: files::lock(&marker, PATIENCE)?, name, marker };
        let begun = scopes.iter().try_for_each(|it| self.scan(it, Purpose::Begin(&watch, author)));
        begun.inspect_err(|_| drop(fs::remove_file(&watch.marker)))?;
        Ok(Some(watch))
    }

    pub fn end(&self, watch: Watch, scopes: &[Scope<'_>]) -> Result<()> {
        scopes.iter().try_for_each(|scope| self.scan(scope, Purpose::End(&watch)))?;
        fs::remove_file(&watch.marker)?;
        self.keep_within_size()
    }

    /// Records what commands changed before a crash. It comes before any later change, and any reading.
    pub fn recover(&self, scopes: &[Scope<'_>]) -> Result<()> {
        for scope in scopes.iter().filter(|_| self.db.exists()) {
            let (watchers, _) = self.db.with(|db| self.watchers(db, scope.root))?;
            if watchers.iter().any(|watcher| watcher.cut_short_at.is_some()) {
                self.scan(scope, Purpose::Recover)?;
            }
        }
        Ok(())
    }

    fn scan(&self, scope: &Scope<'_>, purpose: Purpose<'_>) -> Result<()> {
        // One of a fixed number, so that there are none to clear away.
        let lock = format!("scan{}.lock", state::digest(key(scope.root))[0] % 64);
        let _one_at_a_time = files::lock(&self.folder.join(lock), PATIENCE)?;
        let (mut tree, (watchers, neighbours)) = self.db.write(Durability::Written, |db| {
            Ok((self.take_tree(db, scope.root, purpose)?, self.watchers(db, scope.root)?))
        })?;

        let store = |tree: &Tree, findings: Vec<Finding>| {
            if findings.is_empty() {
                return Ok(());
            }
            self.db.write(Durability::Written, |db| {
                findings.iter().try_for_each(|it| {
                    store_finding(db, tree, scope.root, it, &watchers, &neighbours)
                })
            })
        };
        let began = |it: &Watcher| fs::metadata(self.folder.join(&it.marker))?.created();
        let since = watchers.iter().map(|it| began(it).unwrap_or(UNIX_EPOCH)).min();
        Scan::new(scope, self.limits(), &mut tree, store).run(since)?;

        let ended = watchers.iter().filter(|watcher| {
            watcher.cut_short_at.is_some()
                || matches!(purpose, Purpose::End(watch) if watch.name == watcher.marker)
        });
        // The copies have to be on the disk before the command can change their files.
        let is_beginning = matches!(purpose, Purpose::Begin(..));
        let durability = if is_beginning { Durability::Synced } else { Durability::Written };
        self.db.write(durability, |db| {
            run(db, "UPDATE trees SET rules = ? WHERE id = ?", (tree.rules, tree.id))?;
            for Watcher { marker, author, .. } in ended.clone() {
                run(db, "DELETE FROM watches WHERE tree_id = ? AND marker = ?", (tree.id, marker))?;
                changes::add_note(db, author, &blind_spots(&tree))?;
            }
            let Purpose::Begin(watch, author) = purpose else { return Ok(()) };
            changes::enter_turn(db, author)?;
            let sql = "INSERT INTO watches SELECT ?, ?, ?, coalesce(max(id), 0) FROM changes";
            run(db, sql, (tree.id, &watch.name, &author.turn_id)).map(drop)
        })?;

        let mut trees = self.trees.lock();
        trees.truncate(TREES_KEPT - 1);
        trees.push_front(tree);
        Ok(())
    }

    /// The folder's tree, with a new version. So any other process loads it anew, as does this one if the
    /// scan fails.
    fn take_tree(&self, db: &Connection, root: &Path, purpose: Purpose<'_>) -> Result<Tree> {
        run(db, "INSERT OR IGNORE INTO trees VALUES (NULL, ?, 0, NULL, 0)", [key(root)])?;
        let sql = "SELECT id, version FROM trees WHERE root = ?";
        let (id, version): (i64, i64) =
            db.prepare_cached(sql)?.query_row([key(root)], |row| row.try_into())?;
        let mut trees = self.trees.lock();
        let cached = trees.iter().position(|tree| tree.id == id).and_then(|at| trees.remove(at));
        let cached = cached.filter(|tree| tree.version == version);
        let mut tree = cached.map_or_else(|| Tree::load(db, id), Ok)?;
        tree.version = fastrand::i64(1..);
        run(db, "UPDATE trees SET version = ?, at = unixepoch() WHERE id = ?", (tree.version, id))?;
        if let Purpose::Begin(_, author) = purpose {
            run(db, "INSERT OR IGNORE INTO tree_users VALUES (?, ?)", (id, &author.session_id))?;
        }
        Ok(tree)
    }

    /// The folder's own, and its neighbours: those of running commands in other folders, which may be above
    /// it or in it.
    fn watchers(&self, db: &Connection, root: &Path) -> Result<(Vec<Watcher>, Vec<Watcher>)> {
        let sql = "SELECT root, marker, session_id, turn_id, last_change
                   FROM watches JOIN turns ON turns.id = turn_id JOIN trees ON trees.id = tree_id
                   WHERE substr(root, 1, length(?1)) = ?1 OR substr(?1, 1, length(root)) = root";
        let all = rows(db, sql, [key(root)], |row| {
            let marker: String = row.get(1)?;
            Ok(Watcher {
                root: path_at(row, 0)?,
                author: Author { session_id: row.get(2)?, turn_id: row.get(3)? },
                last_change: row.get(4)?,
                cut_short_at: cut_short_at(&self.folder.join(&marker)),
                marker,
            })
        })?;
        let counts = |it: &Watcher| it.root == root || it.cut_short_at.is_none();
        Ok(all.into_iter().filter(counts).partition(|it| it.root == root))
    }
}

/// None while the process that made the marker is alive.
pub(crate) fn cut_short_at(marker: &Path) -> Option<SystemTime> {
    let Ok(file) = File::open(marker) else { return Some(UNIX_EPOCH) };
    file.try_lock_shared().ok()?;
    Some(file.metadata().and_then(|meta| meta.modified()).unwrap_or(UNIX_EPOCH))
}

fn store_finding(
    db: &Connection,
    tree: &Tree,
    root: &Path,
    finding: &Finding,
    watchers: &[Watcher],
    neighbours: &[Watcher],
) -> Result<()> {
    db::put_blob(db, &finding.image)?;
    // Before the entry is replaced, which would drop the copy of what it was.
    if let Some(change) = finding.change {
        let path: PathBuf = root.join(&finding.path).components().collect();
        attribute(db, &path, change, finding.changed_at, watchers, neighbours)?;
    }
    tree.store(db, &finding.path, finding.entry.as_ref())
}

/// Records a change as that of whoever was watching.
fn attribute(
    db: &Connection,
    path: &Path,
    mut change: Change,
    changed_at: Option<SystemTime>,
    watchers: &[Watcher],
    neighbours: &[Watcher],
) -> Result<()> {
    let Some(since) = watchers.iter().map(|it| it.last_change).min() else { return Ok(()) };
    // A file tool that ran meanwhile, or a neighbour's scan, has recorded its own part.
    let has_copies = |it: &Change| it.gap.is_none_or(|gap| gap == Gap::Concurrent);
    if let Some(latest) = changes::latest_since(db, path, since)?.filter(has_copies) {
        if change.gap.is_none() && latest.after.matches(&change.after) {
            return Ok(());
        }
        change.before = latest.after;
    }

    let neighbours = neighbours.iter().filter(|it| path.starts_with(&it.root));
    let mut authors =
        Vec::from_iter(watchers.iter().chain(neighbours).map(|watcher| &watcher.author));
    authors.sort_by_key(|author| &author.turn_id);
    authors.dedup();
    let was_running = |it: &Watcher| it.cut_short_at.is_none_or(|end| changed_at <= Some(end));
    if authors.len() > 1 {
        change.gap = change.gap.or(Some(Gap::Concurrent));
    } else if !watchers.iter().any(was_running) {
        change.gap = change.gap.or(Some(Gap::AfterCrash));
    }
    for author in authors {
        changes::insert(db, &author.turn_id, path, &change)?;
        if change.gap.is_none() {
            seen::follow(db, &author.session_id, path, &change)?;
        }
    }
    Ok(())
}

/// Where a command's changes are not even noticed.
fn blind_spots(tree: &Tree) -> String {
    let folders = tree.iter().filter(|(_, entry)| {
        entry.gap.is_some_and(|gap| gap != Gap::Apart) && entry.state.kind() == Kind::Folder
    });
    let mut folders = Vec::from_iter(folders.map(|(path, _)| path));
    folders.sort_by_cached_key(|path| path.components().count());
    let named = folders.iter().take(MAX_IGNORED_NAMED).map(|it| format!(", in {}/", it.display()));
    let more = if folders.len() > MAX_IGNORED_NAMED { " and more such folders" } else { "" };
    format!(
        "Undo does not cover what commands did in .git{}{more}, or outside the workspace.",
        String::from_iter(named)
    )
}
