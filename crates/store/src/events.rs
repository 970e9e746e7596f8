//! Appending to a session's event log, and reading it back.
//!
//! Events are stored as they are sent, so replay copies bytes. The `turns` table and a session's
//! title and model are derived from them, and kept up to date in the same transaction.

use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension, Params, params};
use serde_json::value::RawValue;
use turnhouse_home::text;
use turnhouse_protocol::{Event, EventClass, EventKind, ModelId};

use crate::{Durability, Result, SessionRecord, Store, StoreError};

const TITLE_BYTES: usize = 80;
/// An append of up to this size may be made on the caller's thread.
const SMALL_BYTES: usize = 64 * 1024;

/// An event as it is in the log, and as clients are sent it.
#[derive(Clone, Debug)]
pub struct StoredEvent {
    /// Its place in the session's log, from 1.
    pub seq: u64,
    pub json: Arc<RawValue>,
}

impl StoredEvent {
    pub fn parse(&self) -> Result<Event> {
        Ok(serde_json::from_str(self.json.get())?)
    }
}

/// Consecutive results of a query for events.
pub struct Page {
    pub events: Vec<StoredEvent>,
    /// Whether the query has no more after these.
    pub is_last: bool,
}

/// An event that is serialized and ready to be appended.
pub struct NewEvent {
    stored: StoredEvent,
    session_id: String,
    turn_id: String,
    class: EventClass,
    index: Index,
}

/// What an event changes besides the log itself.
enum Index {
    TurnQueued {
        title: String,
        key: Option<String>,
    },
    /// A reply from the model that the session goes on with.
    Model(ModelId),
    TurnFinished,
    None,
}

/// Where a turn begins and ends in its session's log.
pub struct TurnState {
    pub id: String,
    pub session_id: String,
    pub queued_seq: u64,
    /// `None` while the turn is open, or if a crash left it so.
    pub finished_seq: Option<u64>,
}

impl NewEvent {
    /// `event` must have its `seq`. `key` is the turn's idempotency key, which is kept if this is its
    /// `turn_queued`.
    pub fn new(event: &Event, key: Option<&str>) -> Result<Self> {
        let index = match &event.kind {
            EventKind::TurnQueued { prompt, .. } => {
                let prompt = prompt.text();
                let title =
                    text::cut(prompt.trim_start(), TITLE_BYTES).lines().next().unwrap_or("");
                Index::TurnQueued { title: title.to_owned(), key: key.map(str::to_owned) }
            }
            EventKind::Message { model: Some(model), fallback: false, .. } => {
                Index::Model(model.clone())
            }
            EventKind::TurnFinished(_) => Index::TurnFinished,
            _ => Index::None,
        };
        let seq = event.seq.ok_or(StoreError::Unreadable)?;
        let stored = StoredEvent { seq, json: serde_json::value::to_raw_value(event)?.into() };
        Ok(Self {
            stored,
            session_id: event.session_id.clone(),
            turn_id: event.turn_id.clone(),
            class: event.kind.class(),
            index,
        })
    }

    /// Makes the changes of `insert` to a session's record in memory.
    fn apply_to(&self, session: &mut SessionRecord) {
        match &self.index {
            Index::TurnQueued { title, .. } if session.last_seq == 0 => {
                session.title.clone_from(title)
            }
            Index::Model(model) => session.model = Some(model.clone()),
            _ => {}
        }
        session.last_seq = self.stored.seq;
    }

    pub(crate) fn insert(&self, db: &Connection) -> Result<()> {
        let Self { stored: StoredEvent { seq, json }, session_id, turn_id, class, index } = self;
        run(
            db,
            "INSERT INTO events VALUES (?, ?, ?, ?)",
            params![session_id, seq, class.is_history, json.get()],
        )?;
        match index {
            Index::TurnQueued { title, key } => {
                run(
                    db,
                    "INSERT INTO turns VALUES (?, ?, ?, ?, NULL)",
                    params![turn_id, session_id, key, seq],
                )?;
                run(
                    db,
                    "UPDATE sessions SET title = ? WHERE id = ? AND title IS NULL",
                    [title, session_id],
                )
            }
            Index::Model(model) => run(
                db,
                "UPDATE sessions SET model = ?1 WHERE id = ?2 AND model IS NOT ?1",
                [&model.to_string(), session_id],
            ),
            Index::TurnFinished => {
                run(db, "UPDATE turns SET finished_seq = ? WHERE id = ?", params![seq, turn_id])
            }
            Index::None => Ok(()),
        }
    }
}

impl Store {
    /// Appends all of the events or none. It waits for the disk if their class says so.
    /// `session` is brought up to date.
    pub async fn append(
        &self,
        session: &mut SessionRecord,
        events: Vec<NewEvent>,
    ) -> Result<Vec<StoredEvent>> {
        let is_synced = events.iter().any(|event| event.class.is_synced);
        let durability = if is_synced { Durability::Synced } else { Durability::Written };
        let stored = events.iter().map(|event| event.stored.clone()).collect();
        let events: Arc<[NewEvent]> = events.into();
        let inserted = events.clone();
        let insert = move |db: &Connection| inserted.iter().try_for_each(|event| event.insert(db));
        let bytes: usize = events.iter().map(|event| event.stored.json.get().len()).sum();
        if bytes <= SMALL_BYTES {
            self.writer.write_small(durability, insert).await?;
        } else {
            self.writer.write(durability, insert).await?;
        }
        for event in events.iter() {
            event.apply_to(session);
        }
        Ok(stored)
    }

    /// The events after `after`: about `page_bytes` of them, and at least one if there is one.
    pub async fn events(
        &self,
        session_id: &str,
        after: u64,
        page_bytes: usize,
    ) -> Result<Vec<StoredEvent>> {
        Ok(self.page(ALL_EVENTS, session_id, after, page_bytes).await?.events)
    }

    /// As `events`, but only those that a later turn needs.
    pub async fn history(&self, session_id: &str, after: u64, page_bytes: usize) -> Result<Page> {
        let sql = "SELECT seq, json FROM events
                   WHERE session_id = ? AND seq > ? AND in_history ORDER BY seq";
        self.page(sql, session_id, after, page_bytes).await
    }

    async fn page(
        &self,
        sql: &'static str,
        session_id: &str,
        after: u64,
        bytes: usize,
    ) -> Result<Page> {
        let session_id = session_id.to_owned();
        self.read(move |db| page(db, sql, &session_id, after, bytes)).await
    }

    /// The turn with this id, in whichever session.
    pub async fn turn(&self, id: &str) -> Result<Option<TurnState>> {
        Ok(self.turns("id = ?", [id.to_owned()]).await?.pop())
    }

    /// The session's turn that was queued with this idempotency key.
    pub async fn turn_by_key(&self, session_id: &str, key: &str) -> Result<Option<TurnState>> {
        let params = [session_id.to_owned(), key.to_owned()];
        Ok(self.turns("session_id = ? AND key = ?", params).await?.pop())
    }

    /// The latest turn with this key among those of the session's children.
    pub async fn child_turn_by_key(&self, parent_id: &str, key: &str) -> Result<Option<TurnState>> {
        let condition = "session_id IN (SELECT id FROM sessions WHERE parent_id = ?) AND key = ?
                         ORDER BY id DESC LIMIT 1";
        Ok(self.turns(condition, [parent_id.to_owned(), key.to_owned()]).await?.pop())
    }

    /// The turns that have no ending, for recovery. The newest session's come first, so a child's
    /// come before its parent's.
    pub async fn unfinished_turns(&self) -> Result<Vec<TurnState>> {
        self.turns("finished_seq IS NULL ORDER BY session_id DESC, queued_seq", []).await
    }

    /// The `seq` of the session's latest `turn_finished`.
    pub async fn last_ending(&self, session_id: &str) -> Result<Option<u64>> {
        let session_id = session_id.to_owned();
        self.read(move |db| {
            let sql = "SELECT max(finished_seq) FROM turns WHERE session_id = ?";
            Ok(db.query_row(sql, [session_id], |row| row.get(0)).optional()?.flatten())
        })
        .await
    }

    async fn turns(
        &self,
        condition: &'static str,
        params: impl Params + Send + 'static,
    ) -> Result<Vec<TurnState>> {
        self.read(move |db| {
            let sql = format!(
                "SELECT id, session_id, queued_seq, finished_seq FROM turns WHERE {condition}"
            );
            let mut query = db.prepare_cached(&sql)?;
            let turns = query.query_and_then(params, |row| {
                let (id, session_id, queued_seq, finished_seq) = row.try_into()?;
                Ok(TurnState { id, session_id, queued_seq, finished_seq })
            })?;
            turns.collect()
        })
        .await
    }
}

pub(crate) const ALL_EVENTS: &str =
    "SELECT seq, json FROM events WHERE session_id = ? AND seq > ? ORDER BY seq";

/// Runs `sql`, which selects a session's `seq` and `json` after a cursor, until the page is full.
pub(crate) fn page(
    db: &Connection,
    sql: &str,
    session_id: &str,
    after: u64,
    page_bytes: usize,
) -> Result<Page> {
    let mut query = db.prepare_cached(sql)?;
    let mut rows = query.query(params![session_id, clamped(after)])?;
    let mut events = Vec::new();
    let mut bytes = 0;
    while let Some(row) = rows.next()? {
        let json: String = row.get(1)?;
        bytes += json.len();
        if bytes > page_bytes && !events.is_empty() {
            return Ok(Page { events, is_last: false });
        }
        events.push(StoredEvent { seq: row.get(0)?, json: RawValue::from_string(json)?.into() });
    }
    Ok(Page { events, is_last: true })
}

/// A client's cursor, as SQLite's integers can hold it.
pub(crate) fn clamped(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

fn run(db: &Connection, sql: &str, params: impl Params) -> Result<()> {
    db.prepare_cached(sql)?.execute(params)?;
    Ok(())
}
