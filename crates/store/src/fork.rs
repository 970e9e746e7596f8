//! Copying the start of a session into a new one, a step at a time.

use std::{collections::HashMap, sync::Arc};

use rusqlite::{Connection, params};
use turnhouse_home::Durability;
use turnhouse_protocol::{Event, EventKind};
use uuid::Uuid;

use crate::{
    NewEvent, Result, STEP_BYTES, Store, Submission,
    events::{Page, Selection, page},
    schema::run,
    sessions::now,
};

/// How far a copy has come.
#[derive(Clone)]
struct Copying {
    from: String,
    to: String,
    /// The copies get ids of their own, since `turn.wait` finds a turn by its id alone.
    turn_ids: Arc<HashMap<String, String>>,
    cut: u64,
    read: u64,
    /// The copies are numbered anew, since a turn that is left out would leave gaps.
    written: u64,
}

impl Store {
    /// Copies a session's settings, and every turn that had finished by event `cut`. The copy is hidden
    /// until it is whole. Gives false, and leaves no copy, if the original is deleted meanwhile.
    pub async fn fork(&self, from: &str, to: &str, cut: u64) -> Result<bool> {
        loop {
            let generation = self.readers.generation();
            let copied = self.copy(from.to_owned(), to.to_owned(), cut).await;
            // A rebuild leaves out hidden sessions, such as this copy.
            let was_rebuilt = generation != self.readers.generation();
            if was_rebuilt || !matches!(copied, Ok(true)) {
                // If this fails too, the next start purges it.
                let _ = self.purge(vec![to.to_owned()]).await;
            }
            if !was_rebuilt {
                return copied;
            }
        }
    }

    async fn copy(&self, from: String, to: String, cut: u64) -> Result<bool> {
        let original = from.clone();
        let turn_ids = self.read(move |db| new_turn_ids(db, &original, cut)).await?.into();
        let mut copying = Copying { from, to, turn_ids, cut, read: 0, written: 0 };
        let start = copying.clone();
        self.queue.write(Durability::Written, move |db| start.create_hidden(db)).await?;
        while copying.read < cut {
            let before = copying.clone();
            let Page { events, next } = self.read(move |db| before.next_copies(db)).await?;
            copying.read = next.unwrap_or(cut);
            copying.written += events.len() as u64;
            let events = Arc::new(events);
            let rows = events.clone();
            let insert = move |db: &Connection| rows.iter().try_for_each(|it| it.insert(db));
            self.with_parts(&events, self.queue.chore(move |writer| writer.transact(insert)))
                .await?;
        }
        let Copying { from, to, .. } = copying;
        if self.session(&from).await?.is_none() {
            return Ok(false);
        }
        let reveal =
            move |db: &Connection| run(db, "DELETE FROM hidden_sessions WHERE id = ?", [&to]);
        self.queue.write(Durability::Synced, reveal).await.map(|()| true)
    }
}

impl Copying {
    fn create_hidden(&self, db: &Connection) -> Result<()> {
        let create = "INSERT INTO sessions (id, created_at, title, model, settings)
                      SELECT ?, ?, title, model, settings FROM sessions WHERE id = ?";
        run(db, create, [&self.to, &now(), &self.from])?;
        run(db, "INSERT INTO hidden_sessions VALUES (?)", [&self.to])
    }

    fn next_copies(&self, db: &Connection) -> Result<Page<NewEvent>> {
        let with_new_turn = |mut event: Event, _: Option<&str>| {
            // A damaged event belongs to no turn, and the copy lacks its content as well.
            let is_damaged = event.turn_id.is_empty() && event.seq <= Some(self.cut);
            let turn_id =
                self.turn_ids.get(&event.turn_id).cloned().or(is_damaged.then(String::new));
            if let EventKind::Rewound(rewind) = &mut event.kind {
                rewind.to_turn_id =
                    self.turn_ids.get(&rewind.to_turn_id).cloned().unwrap_or_default();
            }
            Ok(turn_id.map(|turn_id| {
                event.turn_id = turn_id;
                event
            }))
        };
        let Page { events, next } =
            page(db, Selection::All, &self.from, self.read, STEP_BYTES, with_new_turn)?;
        let copy = |(seq, mut event): (u64, Event)| {
            event.session_id = self.to.clone();
            event.seq = Some(seq);
            NewEvent::new(&event, &Submission::default())
        };
        let events = (self.written + 1..).zip(events.into_iter().flatten()).map(copy);
        Ok(Page { events: events.collect::<Result<_>>()?, next })
    }
}

fn new_turn_ids(db: &Connection, session_id: &str, cut: u64) -> Result<HashMap<String, String>> {
    let mut query =
        db.prepare("SELECT id FROM turns WHERE session_id = ? AND finished_seq <= ?")?;
    let ids = query
        .query_map(params![session_id, cut], |row| Ok((row.get(0)?, Uuid::now_v7().to_string())))?;
    Ok(ids.collect::<rusqlite::Result<_>>()?)
}
