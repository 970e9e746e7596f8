//! Copying the start of a session into a new one.

use std::collections::HashMap;

use rusqlite::{Connection, params};
use uuid::Uuid;

use crate::{
    Durability, NewEvent, Result, Store,
    events::{ALL_EVENTS, page},
    sessions::now,
};

const PAGE_BYTES: usize = 1024 * 1024;

impl Store {
    /// Copies a session's settings, and every turn that had finished by event `cut`.
    pub async fn fork(&self, from: &str, to: &str, cut: u64) -> Result<()> {
        let from = from.to_owned();
        let to = to.to_owned();
        self.writer.write(Durability::Synced, move |db| fork(db, &from, &to, cut)).await
    }
}

fn fork(db: &Connection, from: &str, to: &str, cut: u64) -> Result<()> {
    db.execute(
        "INSERT INTO sessions (id, created_at, model, settings)
         SELECT ?, ?, model, settings FROM sessions WHERE id = ?",
        [to, &now(), from],
    )?;
    // The copies get ids of their own, since `turn.wait` finds a turn by its id alone.
    let new_ids: HashMap<String, String> = db
        .prepare("SELECT id FROM turns WHERE session_id = ? AND finished_seq <= ?")?
        .query_map(params![from, cut], |row| Ok((row.get(0)?, Uuid::now_v7().to_string())))?
        .collect::<rusqlite::Result<_>>()?;

    // The copies are numbered anew, since a turn that is left out would leave gaps.
    let mut read = 0;
    let mut written = 0;
    while read < cut {
        let events = page(db, ALL_EVENTS, from, read, PAGE_BYTES)?.events;
        read = events.last().map_or(cut, |last| last.seq);
        for stored in events {
            let mut event = stored.parse()?;
            let Some(turn_id) = new_ids.get(&event.turn_id) else { continue };
            written += 1;
            event.session_id = to.to_owned();
            event.turn_id = turn_id.clone();
            event.seq = Some(written);
            NewEvent::new(&event, None)?.insert(db)?;
        }
    }
    Ok(())
}
