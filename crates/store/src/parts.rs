//! Events that are too large for one commit, which every other session would have to wait for.
//!
//! Such an event's JSON is written first, a part at a time. Its row in `events` then holds only the
//! number of parts, so the event still appears whole or not at all.

use std::ops::Range;

use rusqlite::{Connection, params};

use crate::{NewEvent, Result, STEP_BYTES, Store, schema::run};

/// An SQL expression for the JSON of a row of `events`, wherever that is kept. Null if a part is lost.
pub(crate) const WHOLE_JSON: &str = "iif(json GLOB '[1-9]*', (
        SELECT group_concat(text, '') FROM (
            SELECT text FROM event_parts
            WHERE session_id = events.session_id AND seq = events.seq AND part < CAST(json AS INTEGER)
            ORDER BY part
        ) HAVING count(*) = CAST(json AS INTEGER)
    ), json)";

/// An SQL table of the `id` and the ending's `json` of each turn of the session `?` whose ending can be read.
pub(crate) fn endings() -> String {
    format!(
        "(SELECT id, {WHOLE_JSON} AS json FROM turns JOIN events
          ON events.session_id = turns.session_id AND seq = finished_seq WHERE turns.session_id = ?)
         WHERE json_valid(json)"
    )
}

/// Where each part of `json` is. None has parts unless it needs several.
pub(crate) fn ranges(json: &str) -> Vec<Range<usize>> {
    if json.len() <= STEP_BYTES {
        return Vec::new();
    }
    let starts = (0..json.len()).step_by(STEP_BYTES);
    starts
        .map(|at| json.floor_char_boundary(at)..json.floor_char_boundary(at + STEP_BYTES))
        .collect()
}

impl Store {
    /// Writes the parts of any of `events` that have some, and then waits for `insert`.
    pub(crate) async fn with_parts(
        &self,
        events: &[NewEvent],
        insert: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let Some(large) = events.iter().find(|event| event.stored().json.get().len() > STEP_BYTES)
        else {
            return insert.await;
        };
        let inserted = async {
            for event in events {
                self.write_parts(event).await?;
            }
            insert.await
        };
        let inserted = Box::pin(inserted).await;
        if inserted.is_err() {
            // They may be what has filled the disk.
            let id = large.session_id.clone();
            let _ = Box::pin(self.repeat(move |db| delete_unused(db, &id))).await;
        }
        inserted
    }

    async fn write_parts(&self, event: &NewEvent) -> Result<()> {
        for (part, range) in ranges(event.stored().json.get()).into_iter().enumerate() {
            let (id, stored) = (event.session_id.clone(), event.stored().clone());
            // A crash may have left parts of an event that never got its row.
            let write = move |db: &Connection| {
                let text = &stored.json.get()[range.clone()];
                run(
                    db,
                    "REPLACE INTO event_parts VALUES (?, ?, ?, ?)",
                    params![stored.seq, part, id, text],
                )
            };
            self.queue.chore(|writer| writer.transact(write)).await?;
        }
        Ok(())
    }
}

/// Deletes one of the session's parts that no event has. Gives whether none was left.
pub(crate) fn delete_unused(db: &Connection, session_id: &str) -> Result<bool> {
    let mut delete = db.prepare_cached(
        "DELETE FROM event_parts WHERE rowid = (
             SELECT rowid FROM event_parts
             WHERE session_id = ?1 AND seq NOT IN (SELECT seq FROM events WHERE session_id = ?1)
         )",
    )?;
    Ok(delete.execute([session_id])? == 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_make_up_the_whole_and_split_no_character() {
        for length in [STEP_BYTES / 3 + 1, STEP_BYTES] {
            let json = "日".repeat(length);
            assert_eq!(String::from_iter(ranges(&json).into_iter().map(|part| &json[part])), json);
        }
        assert!(ranges(&"x".repeat(STEP_BYTES)).is_empty());
    }
}
