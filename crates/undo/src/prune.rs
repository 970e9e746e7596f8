//! Dropping what is too old, what there is no room for, and what deleted sessions leave.

use std::{fs, time::Duration};

use rusqlite::{Connection, Params};
use turnhouse_home::Durability;

use crate::{
    Result, Undo,
    db::{rows, run},
    watch::cut_short_at,
};

const NO_ROOM: &str = "Some changes are no longer kept, since undo had no room for them; see max_bytes \
                       under [undo] in config.toml.";

impl Undo {
    /// Drops the sessions' changes, and the trees that no other session has used.
    pub fn forget(&self, session_ids: &[String]) -> Result<()> {
        if !self.db.exists() {
            return Ok(());
        }
        for id in session_ids {
            self.drop_turns("session_id = ?", [id])?;
            self.db.write(Durability::Written, |db| {
                run(db, "DELETE FROM seen WHERE session_id = ?", [id])?;
                run(db, "DELETE FROM tree_users WHERE session_id = ?", [id])
            })?;
        }
        self.drop_trees("id NOT IN (SELECT tree_id FROM tree_users)", [])?;
        self.give_space_back()
    }

    /// Drops all that is older than `max_days`, and frees the trees in memory.
    pub fn prune(&self) -> Result<()> {
        if !self.db.exists() {
            return Ok(());
        }
        self.trees.lock().clear();
        let age = Duration::from_hours(24) * self.limits().max_days.get().into();
        let is_old = "at < unixepoch() - ?";
        let dropped = self.drop_turns(is_old, [age.as_secs()])?
            + self.drop_trees(&format!("{is_old} OR root IS NULL"), [age.as_secs()])?;
        let sql = format!("DELETE FROM seen WHERE {is_old}");
        self.db.write(Durability::Written, |db| run(db, &sql, [age.as_secs()]))?;
        self.remove_stale_markers()?;
        self.keep_within_size()?;
        if dropped > 0 { self.give_space_back() } else { Ok(()) }
    }

    /// Drops the oldest turns' changes, and the trees that were used longest ago, until the rest fits.
    pub(crate) fn keep_within_size(&self) -> Result<()> {
        let max_bytes = self.limits().max_bytes.get();
        let oldest = "
            SELECT at, rowid AS place, id, NULL FROM turns WHERE id IN (SELECT turn_id FROM changes)
            UNION ALL
            SELECT at + 1, id, NULL, id FROM trees WHERE id NOT IN (SELECT tree_id FROM watches)
            ORDER BY at, place LIMIT 1";
        let mut has_dropped = false;
        while self.db.with(|db| used_bytes(db))? > max_bytes {
            let read = |row: &rusqlite::Row<'_>| Ok((row.get(2)?, row.get(3)?));
            match self
                .db
                .with(|db| rows::<(Option<String>, Option<i64>)>(db, oldest, [], read))?
                .pop()
            {
                Some((Some(turn_id), _)) => {
                    let sql = "INSERT OR IGNORE INTO notes VALUES (?, ?)";
                    self.db.write(Durability::Written, |db| run(db, sql, [&turn_id, NO_ROOM]))?;
                    self.expire(&turn_id)?;
                }
                Some((_, tree_id)) => drop(self.drop_trees("id = ?", [tree_id])?),
                None => break,
            }
            has_dropped = true;
        }
        if has_dropped { self.give_space_back() } else { Ok(()) }
    }

    /// Drops a turn's changes.
    fn expire(&self, turn_id: &str) -> Result<()> {
        let sql = "UPDATE turns SET has_expired = true WHERE id = ?";
        self.db.write(Durability::Written, |db| run(db, sql, [turn_id]))?;
        let sql =
            "DELETE FROM changes WHERE id IN (SELECT id FROM changes WHERE turn_id = ? LIMIT 200)";
        self.in_batches(sql, [turn_id])
    }

    /// Gives how many there were.
    fn drop_turns(&self, condition: &str, params: impl Params) -> Result<usize> {
        let sql = format!("SELECT id FROM turns WHERE {condition}");
        let ids: Vec<String> = self.db.with(|db| rows(db, &sql, params, |row| row.get(0)))?;
        for id in &ids {
            self.expire(id)?;
            self.db
                .write(Durability::Written, |db| run(db, "DELETE FROM turns WHERE id = ?", [id]))?;
        }
        Ok(ids.len())
    }

    /// Gives how many there were. Each loses its root first, so that no scan finds it half gone.
    fn drop_trees(&self, condition: &str, params: impl Params) -> Result<usize> {
        let sql = format!(
            "UPDATE trees SET root = NULL
             WHERE ({condition}) AND id NOT IN (SELECT tree_id FROM watches) RETURNING id"
        );
        let ids: Vec<i64> =
            self.db.write(Durability::Written, |db| rows(db, &sql, params, |row| row.get(0)))?;
        self.trees.lock().retain(|tree| !ids.contains(&tree.id));
        for id in &ids {
            let sql = "DELETE FROM entries WHERE tree_id = ?1
                       AND path IN (SELECT path FROM entries WHERE tree_id = ?1 LIMIT 200)";
            self.in_batches(sql, [id])?;
            self.db
                .write(Durability::Written, |db| run(db, "DELETE FROM trees WHERE id = ?", [id]))?;
        }
        Ok(ids.len())
    }

    fn in_batches(&self, sql: &str, params: impl Params + Copy) -> Result<()> {
        while self.db.write(Durability::Written, |db| run(db, sql, params))? > 0 {}
        Ok(())
    }

    /// Those of watches that a crash left, and that have been ended since.
    fn remove_stale_markers(&self) -> Result<()> {
        let sql = "SELECT marker FROM watches";
        for entry in fs::read_dir(&self.folder)?.flatten() {
            let path = entry.path();
            if path.extension().is_some_and(|end| end == "watch") && cut_short_at(&path).is_some() {
                let in_use: Vec<String> = self.db.with(|db| rows(db, sql, [], |row| row.get(0)))?;
                if !in_use.iter().any(|marker| path.ends_with(marker)) {
                    fs::remove_file(path)?;
                }
            }
        }
        Ok(())
    }

    /// Also takes what was deleted out of the write-ahead log.
    fn give_space_back(&self) -> Result<()> {
        let shrink =
            |db: &mut Connection| rows(db, "PRAGMA incremental_vacuum(1024)", [], |_| Ok(()));
        while !self.db.with(shrink)?.is_empty() {}
        self.db.with(|db| rows(db, "PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))).map(drop)
    }
}

fn used_bytes(db: &Connection) -> Result<u64> {
    let pragma = |name| db.pragma_query_value(None, name, |row| row.get::<_, u64>(0));
    Ok((pragma("page_count")? - pragma("freelist_count")?) * pragma("page_size")?)
}
