//! Which version of each file a session knows, so that it does not write over someone else's work.

use std::path::Path;

use rusqlite::Connection;
use turnhouse_home::Durability;

use crate::{
    Result, Undo,
    changes::Change,
    db::{key, rows, run},
    state::{Digest, State},
};

impl Undo {
    /// The session has read the file, or has found nothing there.
    pub fn mark_seen(&self, session_id: &str, path: &Path, state: &State) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO seen VALUES (?, ?, ?, unixepoch())";
        self.db
            .write(Durability::Written, |db| run(db, sql, (session_id, key(path), state.digest)))?;
        Ok(())
    }

    /// Whether someone else has given the file this content since the session last saw it.
    pub fn is_news(&self, session_id: &str, path: &Path, now: &State) -> Result<bool> {
        let sql = "SELECT digest FROM seen WHERE session_id = ? AND path = ?";
        let read = |row: &rusqlite::Row<'_>| row.get::<_, Option<Digest>>(0);
        let seen = self.db.with(|db| rows(db, sql, (session_id, key(path)), read))?.pop();
        Ok(now.digest.is_some() && seen.is_some_and(|seen| seen != now.digest))
    }
}

/// A session knows what its own tool made of a file, unless it did not know what that began from.
pub(crate) fn follow(
    db: &Connection,
    session_id: &str,
    path: &Path,
    change: &Change,
) -> Result<()> {
    let sql = "INSERT INTO seen VALUES (?1, ?2, ?4, unixepoch())
               ON CONFLICT DO UPDATE SET digest = ?4 WHERE digest IS ?3 OR ?3 IS NULL";
    run(db, sql, (session_id, key(path), change.before.digest, change.after.digest)).map(drop)
}
