//! Recording changes, and reading back those of some turns.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use rusqlite::{Connection, params};
use turnhouse_home::Durability;

use crate::{
    Author, Result, Undo, UndoError,
    db::{self, key, path_at, rows, run},
    place::Image,
    seen,
    state::{self, Gap, Kind, State},
};

/// One change to a path.
#[derive(Clone, Copy)]
pub(crate) struct Change {
    pub(crate) before: State,
    pub(crate) after: State,
    pub(crate) gap: Option<Gap>,
}

/// What some turns did.
#[derive(Default)]
pub struct Changes {
    /// Each path's, oldest first.
    pub(crate) by_path: BTreeMap<PathBuf, Vec<Change>>,
    /// What the turns may have changed besides, in words for the user.
    pub notes: Vec<String>,
    /// The turns of which nothing is kept: they changed nothing, or that has expired.
    pub unknown_turns: Vec<String>,
}

/// All of the changes to one path, taken together.
pub struct NetChange<'a> {
    pub path: &'a Path,
    pub before: State,
    pub after: State,
    pub gap: Option<Gap>,
}

impl Undo {
    /// Records what a file tool is about to do, and then has `act` do it. Gives the outcome of each, since
    /// a change that cannot be recorded is still made.
    pub fn record(
        &self,
        author: &Author,
        path: &Path,
        [before, after]: [&Image; 2],
        act: impl FnOnce() -> io::Result<()>,
    ) -> (Result<()>, io::Result<()>) {
        let limits = self.limits();
        let gap = [before, after].into_iter().find_map(|image| match image.state.kind() {
            _ if path.iter().any(|part| part == ".git") => Some(Gap::Apart),
            Kind::Special => Some(Gap::Special),
            _ if !image.state.is_known() || image.bytes.len() as u64 > limits.max_file_bytes() => {
                Some(Gap::Large)
            }
            _ => None,
        });
        let change = Change { before: before.state, after: after.state, gap };
        let recorded = limits.enabled.then(|| {
            self.db.write(Durability::Synced, |db| {
                if gap.is_none() {
                    db::put_blob(db, before)?;
                    db::put_blob(db, after)?;
                }
                enter_turn(db, author)?;
                insert(db, &author.turn_id, path, &change)
            })
        });
        let acted = act();
        let settled = recorded.transpose().and_then(|id| {
            self.db.write(Durability::Written, |db| match acted {
                Ok(()) => seen::follow(db, &author.session_id, path, &change),
                Err(_) => run(db, "DELETE FROM changes WHERE id = ?", [id]).map(drop),
            })
        });
        (settled.and_then(|()| self.keep_within_size()), acted)
    }

    /// Says what the turn may have changed that is not recorded.
    pub fn add_note(&self, author: &Author, text: &str) -> Result<()> {
        self.db.write(Durability::Written, |db| add_note(db, author, text))
    }

    /// Those of the session's turns, at or beneath `within`.
    pub fn changes(&self, session_id: &str, turn_ids: &[String], within: &Path) -> Result<Changes> {
        let mut found = Changes::default();
        if !self.limits().enabled {
            found.notes.push("Undo is turned off, under [undo] in config.toml.".into());
        }
        if !self.db.exists() {
            return Ok(Changes { unknown_turns: turn_ids.to_vec(), ..found });
        }
        let mut all = Vec::new();
        for id in turn_ids {
            self.db.with(|db| {
                let sql = "SELECT has_expired FROM turns WHERE id = ? AND session_id = ?";
                let has_expired = rows(db, sql, [id, session_id], |row| row.get(0))?.pop();
                if has_expired != Some(false) {
                    found.unknown_turns.push(id.clone());
                }
                if has_expired.is_some() {
                    all.extend(of_turn(db, id)?);
                    let sql = "SELECT text FROM notes WHERE turn_id = ? ORDER BY rowid";
                    for note in rows(db, sql, [id], |row| row.get(0))? {
                        found.notes.retain(|known| *known != note);
                        found.notes.push(note);
                    }
                }
                Ok(())
            })?;
        }
        all.sort_by_key(|(id, ..)| *id);
        for (_, path, change) in all.into_iter().filter(|(_, path, _)| path.starts_with(within)) {
            found.by_path.entry(path).or_default().push(change);
        }
        Ok(found)
    }

    /// A file's bytes or a link's target, in a state that was recorded with no gap.
    pub fn content(&self, state: &State) -> Result<Vec<u8>> {
        let Some(digest) = &state.digest else { return Ok(Vec::new()) };
        let sql = "SELECT bytes FROM blobs WHERE digest = ?";
        let bytes =
            self.db.with(|db| rows(db, sql, [digest], |row| row.get::<_, Vec<u8>>(0)))?.pop();
        bytes.filter(|bytes| state::digest(bytes) == *digest).ok_or(UndoError::DamagedCopy)
    }
}

impl Changes {
    /// In the order of their paths. What ended as it began is left out.
    pub fn net(&self) -> impl Iterator<Item = NetChange<'_>> {
        self.by_path.iter().filter_map(|(path, changes)| {
            let (before, after) = (changes.first()?.before, changes.last()?.after);
            let gap = changes.iter().find_map(|change| change.gap);
            // An ignored folder is not looked into, so its two states say nothing of what it holds.
            let is_same =
                before.matches(&after) && (gap.is_none() || before.kind() != Kind::Folder);
            (!is_same).then_some(NetChange { path, before, after, gap })
        })
    }
}

pub(crate) fn enter_turn(db: &Connection, author: &Author) -> Result<()> {
    let sql = "INSERT OR IGNORE INTO turns VALUES (?, ?, unixepoch(), false)";
    run(db, sql, [&author.turn_id, &author.session_id]).map(drop)
}

pub(crate) fn add_note(db: &Connection, author: &Author, text: &str) -> Result<()> {
    enter_turn(db, author)?;
    run(db, "INSERT OR IGNORE INTO notes VALUES (?, ?)", [&author.turn_id, text]).map(drop)
}

/// Gives the change's id.
pub(crate) fn insert(db: &Connection, turn_id: &str, path: &Path, change: &Change) -> Result<i64> {
    let Change { before: old, after: new, gap } = change;
    run(
        db,
        "INSERT INTO changes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        params![
            turn_id,
            key(path),
            gap,
            old.mode,
            old.owner.0,
            old.owner.1,
            old.digest,
            new.mode,
            new.owner.0,
            new.owner.1,
            new.digest
        ],
    )?;
    Ok(db.last_insert_rowid())
}

/// How the path's latest change left it, if that came after the change with this id.
pub(crate) fn latest_since(db: &Connection, path: &Path, id: i64) -> Result<Option<Change>> {
    let sql = "SELECT * FROM changes WHERE path = ? AND id > ? ORDER BY id DESC LIMIT 1";
    Ok(rows(db, sql, (key(path), id), change)?.pop())
}

fn of_turn(db: &Connection, turn_id: &str) -> Result<Vec<(i64, PathBuf, Change)>> {
    rows(db, "SELECT * FROM changes WHERE turn_id = ?", [turn_id], |row| {
        Ok((row.get(0)?, path_at(row, 2)?, change(row)?))
    })
}

fn change(row: &rusqlite::Row<'_>) -> rusqlite::Result<Change> {
    Ok(Change {
        gap: row.get(3)?,
        before: State::from_row(row, 4)?,
        after: State::from_row(row, 8)?,
    })
}
