//! Appending to a session's event log, and reading it back.
//!
//! Events are stored as they are sent, so replay copies bytes. The `turns` table and a session's
//! title and model are derived from them, and kept up to date in the same transaction.

use std::sync::Arc;

use rusqlite::{Connection, Row, params};
use serde_json::value::{RawValue, to_raw_value};
use turnhouse_home::{Durability, text};
use turnhouse_protocol::{Content, Event, EventClass, EventKind, ModelId};

use crate::{
    Result, SessionRecord, Store, StoreError,
    parts::{self, WHOLE_JSON},
    schema::{clamped, run},
    turns::{self, Submission},
};

const TITLE_BYTES: usize = 80;

/// An event as it is in the log, and as clients are sent it.
#[derive(Clone, Debug)]
pub struct StoredEvent {
    /// Its place in the session's log, from 1.
    pub seq: u64,
    pub json: Arc<RawValue>,
}

/// Consecutive results of a query for events. One that cannot be read has the kind `damaged`.
pub struct Page<T = Event> {
    pub events: Vec<T>,
    /// The `seq` of the last of them, unless the query has no more.
    pub next: Option<u64>,
}

/// An event that is serialized and ready to be appended.
pub struct NewEvent {
    stored: StoredEvent,
    pub(crate) session_id: String,
    turn_id: String,
    at_ms: Option<u64>,
    class: EventClass,
    index: Index,
}

/// What an event changes besides the log itself.
enum Index {
    TurnQueued {
        title: String,
        submission: Submission,
    },
    /// A reply from the model that the session goes on with.
    Model(ModelId),
    TurnFinished,
    None,
}

/// Which of a session's events a query is for.
#[derive(Clone, Copy)]
pub(crate) enum Selection {
    All,
    /// Those that a later turn needs.
    History,
}

impl NewEvent {
    /// `event` must have its `seq`. `submission` is kept if this is the turn's `turn_queued`.
    pub fn new(event: &Event, submission: &Submission) -> Result<Self> {
        let index = match &event.kind {
            EventKind::TurnQueued { prompt, .. } => {
                Index::TurnQueued { title: title(prompt), submission: submission.clone() }
            }
            EventKind::Message { model: Some(model), fallback: false, .. } => {
                Index::Model(model.clone())
            }
            EventKind::TurnFinished(_) => Index::TurnFinished,
            _ => Index::None,
        };
        let seq = event.seq.ok_or(StoreError::Unwritable)?;
        Ok(Self {
            stored: StoredEvent { seq, json: to_raw_value(event)?.into() },
            session_id: event.session_id.clone(),
            turn_id: event.turn_id.clone(),
            at_ms: event.at_ms,
            class: event.kind.class(),
            index,
        })
    }

    pub fn stored(&self) -> &StoredEvent {
        &self.stored
    }

    /// Makes the changes of `insert` to a session's record in memory.
    pub fn apply_to(&self, session: &mut SessionRecord) {
        match &self.index {
            Index::TurnQueued { title, .. }
                if session.last_seq == 0 && session.title.is_empty() =>
            {
                session.title.clone_from(title)
            }
            Index::Model(model) => session.model = Some(model.clone()),
            _ => {}
        }
        session.last_seq = self.stored.seq;
        session.used_ms = self.at_ms;
    }

    /// If it is large, its [`parts`] must have been written.
    pub(crate) fn insert(&self, db: &Connection) -> Result<()> {
        let Self { stored: StoredEvent { seq, json }, session_id, turn_id, class, index, .. } =
            self;
        let parts = Some(parts::ranges(json.get()).len())
            .filter(|count| *count > 0)
            .map(|it| it.to_string());
        run(
            db,
            "INSERT INTO events VALUES (?, ?, ?, ?)",
            params![session_id, seq, class.is_history, parts.as_deref().unwrap_or(json.get())],
        )?;
        match index {
            Index::TurnQueued { title, submission } => {
                turns::insert(db, turn_id, session_id, *seq, submission)?;
                let sql = "UPDATE sessions SET title = ? WHERE id = ? AND title IS NULL";
                run(db, sql, [title, session_id])
            }
            Index::Model(model) => run(
                db,
                "UPDATE sessions SET model = ?1 WHERE id = ?2 AND model IS NOT ?1",
                [&model.to_string(), session_id],
            ),
            Index::TurnFinished => turns::finish(db, turn_id, *seq),
            Index::None => Ok(()),
        }
    }
}

impl Store {
    /// Appends all of the events or none. It waits for the disk if asked to, or if their class says so.
    pub async fn append(&self, events: Arc<[NewEvent]>, asked: Durability) -> Result<()> {
        let is_synced = events.iter().any(|event| event.class.is_synced);
        let durability = if is_synced { Durability::Synced } else { asked };
        let rows = events.clone();
        let insert =
            self.queue.write(durability, move |db| rows.iter().try_for_each(|it| it.insert(db)));
        self.with_parts(&events, insert).await
    }

    /// The events after `after`: about `bytes` of them, and at least one if there is one.
    pub async fn events(&self, session_id: &str, after: u64, bytes: usize) -> Result<Page> {
        let id = session_id.to_owned();
        self.read(move |db| page(db, Selection::All, &id, after, bytes, parsed)).await
    }

    /// As `events`, but only those that a later turn needs.
    pub async fn history(&self, session_id: &str, after: u64, bytes: usize) -> Result<Page> {
        let id = session_id.to_owned();
        self.read(move |db| page(db, Selection::History, &id, after, bytes, parsed)).await
    }

    /// The session's `rewound` events.
    pub async fn rewinds(&self, session_id: &str) -> Result<Vec<Event>> {
        let id = session_id.to_owned();
        self.read(move |db| {
            // The condition is that of an index, to the letter.
            let mut query = db.prepare_cached(
                r#"SELECT seq, json FROM events INDEXED BY rewinds
                   WHERE session_id = ? AND substr(json, 1, 18) = '{"type":"rewound",'"#,
            )?;
            let events =
                query.query_map([&id], |row| Ok(parse(&id, row.get(0)?, json_at(row, 1))))?;
            Ok(events.filter_map(|event| event.transpose()).collect::<rusqlite::Result<_>>()?)
        })
        .await
    }

    /// As `events`, in the form that clients are sent.
    pub async fn replay(
        &self,
        session_id: &str,
        after: u64,
        bytes: usize,
    ) -> Result<Vec<StoredEvent>> {
        let id = session_id.to_owned();
        let as_sent = |event: Event, json: Option<&str>| {
            let json = json.map_or_else(|| to_raw_value(&event), serde_json::from_str)?;
            Ok(StoredEvent { seq: event.seq.unwrap_or_default(), json: json.into() })
        };
        let page = self.read(move |db| page(db, Selection::All, &id, after, bytes, as_sent));
        Ok(page.await?.events)
    }
}

/// Reads events until the page is full. `convert` is given each, with its JSON unless it is damaged.
pub(crate) fn page<T>(
    db: &Connection,
    selection: Selection,
    session_id: &str,
    after: u64,
    page_bytes: usize,
    convert: impl Fn(Event, Option<&str>) -> Result<T>,
) -> Result<Page<T>> {
    let selected = match selection {
        Selection::All => "true",
        Selection::History => "in_history",
    };
    let mut query = db.prepare_cached(&format!(
        "SELECT seq, {WHOLE_JSON} FROM events WHERE session_id = ? AND seq > ? AND {selected} ORDER BY seq"
    ))?;
    let mut rows = query.query(params![session_id, clamped(after)])?;
    let mut page = Page { events: Vec::new(), next: None };
    let mut bytes = 0;
    while let Some(row) = rows.next()? {
        let seq = row.get(0)?;
        let json = json_at(row, 1);
        bytes += json.len();
        if bytes > page_bytes && page.next.is_some() {
            return Ok(page);
        }
        page.events.push(match parse(session_id, seq, json) {
            Some(event) => convert(event, Some(json))?,
            None => convert(damaged(session_id, seq), None)?,
        });
        page.next = Some(seq);
    }
    Ok(Page { next: None, ..page })
}

fn parsed(event: Event, _: Option<&str>) -> Result<Event> {
    Ok(event)
}

/// Empty if the column is not text in UTF-8.
pub(crate) fn json_at<'a>(row: &'a Row<'_>, column: usize) -> &'a str {
    row.get_ref(column).ok().and_then(|value| value.as_str().ok()).unwrap_or_default()
}

/// None unless `json` is the event that belongs at this place.
pub(crate) fn parse(session_id: &str, seq: u64, json: &str) -> Option<Event> {
    let event: Event = serde_json::from_str(json).ok()?;
    (event.session_id == session_id && event.seq == Some(seq)).then_some(event)
}

/// What stands in the place of an event that cannot be read. It belongs to no turn.
pub(crate) fn damaged(session_id: &str, seq: u64) -> Event {
    Event::new(session_id, "", Some(seq), EventKind::damaged())
}

pub(crate) fn title(prompt: &Content) -> String {
    let prompt = prompt.text();
    text::cut(prompt.trim_start(), TITLE_BYTES).lines().next().unwrap_or("").to_owned()
}
