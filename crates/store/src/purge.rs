//! Deleting sessions. One small write hides them, and their rows then go a step at a time.

use rusqlite::{Connection, params};

use crate::{
    Result, STEP_BYTES, Store, parts,
    schema::{self, run, text},
    writer::Writer,
};

const STEP_ROWS: usize = 1000;

impl Store {
    /// From here on, and after a power cut too, all of these sessions are as good as deleted, or
    /// none is. It works on a full disk.
    pub async fn hide(&self, ids: Vec<String>) -> Result<()> {
        let hide = move |db: &Connection| {
            ids.iter().try_for_each(|id| {
                run(db, "INSERT OR IGNORE INTO hidden_sessions VALUES (?)", [id])
            })
        };
        self.queue.chore(|writer| writer.transact_to_free(hide).and_then(|()| writer.sync())).await
    }

    /// The hidden sessions, each before its parent. At a start, they are what a crash left unpurged.
    pub async fn hidden(&self) -> Result<Vec<String>> {
        self.read(|db| {
            let sql =
                "SELECT id FROM hidden_sessions LEFT JOIN sessions USING (id) ORDER BY number DESC";
            let ids = db
                .prepare(sql)?
                .query_map([], |row| text(row, 0))?
                .collect::<rusqlite::Result<_>>();
            Ok(ids?)
        })
        .await
    }

    /// Takes hidden sessions out of the files, and gives their space back. A child must come before
    /// its parent, as in [`family`](Self::family).
    pub async fn purge(&self, ids: Vec<String>) -> Result<()> {
        for id in ids.clone() {
            self.repeat(move |db| delete_some(db, &id)).await?;
        }
        self.repeat(shrink).await?;
        // Only now, so that the next start finishes a purge that was cut short.
        let forget = move |db: &Connection| {
            ids.iter().try_for_each(|id| run(db, "DELETE FROM hidden_sessions WHERE id = ?", [id]))
        };
        self.queue.chore(|writer| writer.transact_to_free(forget).map(|()| writer.scrub())).await
    }

    /// Runs `step` until it says that it is done. Other writes go between the steps.
    pub(crate) async fn repeat(
        &self,
        step: impl Fn(&Connection) -> Result<bool> + Clone + Send + 'static,
    ) -> Result<()> {
        loop {
            let step = step.clone();
            if self.queue.chore(|writer: &mut Writer| writer.transact_to_free(step)).await? {
                return Ok(());
            }
        }
    }
}

fn delete_some(db: &Connection, id: &str) -> Result<bool> {
    // Writing zeros over a page is needless if `shrink` is going to fill it or cut it off.
    let overwrite = if schema::can_shrink(db)? { "FAST" } else { "ON" };
    db.pragma_update(None, "secure_delete", overwrite)?;
    let is_done = delete_rows(db, id);
    db.pragma_update(None, "secure_delete", "ON")?;
    is_done
}

fn delete_rows(db: &Connection, id: &str) -> Result<bool> {
    let mut query = db.prepare_cached(
        "SELECT rowid, octet_length(json) FROM events WHERE session_id = ? LIMIT ?",
    )?;
    let events = query.query_map(params![id, STEP_ROWS], |row| row.try_into())?;
    let events: Vec<(i64, usize)> = events.collect::<rusqlite::Result<_>>()?;
    let mut bytes = 0;
    for (rowid, size) in &events {
        run(db, "DELETE FROM events WHERE rowid = ?", [rowid])?;
        bytes += size;
        if bytes >= STEP_BYTES {
            return Ok(false);
        }
    }
    let turns = "DELETE FROM turns WHERE id IN (SELECT id FROM turns WHERE session_id = ? LIMIT ?)";
    if events.len() == STEP_ROWS
        || db.execute(turns, params![id, STEP_ROWS])? == STEP_ROWS
        || !parts::delete_unused(db, id)?
    {
        return Ok(false);
    }
    // Another purge may still be at work on a child.
    run(db, "UPDATE sessions SET parent_id = NULL WHERE parent_id = ?", [id])?;
    run(db, "DELETE FROM sessions WHERE id = ?", [id])?;
    Ok(true)
}

/// Moves pages from the end of the file into free ones. The steps are small enough for a full disk.
fn shrink(db: &Connection) -> Result<bool> {
    let mut vacuum = db.prepare_cached("PRAGMA incremental_vacuum(32)")?;
    let freed = vacuum.query_map([], |_| Ok(()))?.collect::<rusqlite::Result<Vec<()>>>()?;
    Ok(freed.is_empty())
}
