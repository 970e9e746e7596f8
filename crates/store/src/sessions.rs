use std::time::{SystemTime, UNIX_EPOCH};

use rusqlite::{Connection, Row, params};
use turnhouse_home::Durability;
use turnhouse_protocol::{Costs, ModelId, Usage};
use turnhouse_settings::Settings;

use crate::{
    Result, Store,
    events::json_at,
    parts::endings,
    schema::{run, text},
};

/// A session was last used at its newest event that is not stored in parts, since those are slow to read.
pub(crate) const SELECT: &str = "
    SELECT number, id, created_at, title, model, settings,
           (SELECT coalesce(max(seq), 0) FROM events WHERE session_id = sessions.id), parent_id,
           (SELECT iif(json_valid(json), json ->> 'at_ms', NULL) FROM events
            WHERE session_id = sessions.id AND json GLOB '{*' ORDER BY seq DESC LIMIT 1)
    FROM sessions WHERE id NOT IN hidden_sessions";

/// A session without its events.
#[derive(Clone, Debug)]
pub struct SessionRecord {
    /// Counts up in the order of creation.
    pub number: u64,
    pub id: String,
    pub created_at: String,
    /// The start of its first prompt, unless it was given another. Empty until it has one.
    pub title: String,
    /// The model that replied last, or else the one that the session was created with.
    pub model: Option<ModelId>,
    /// They have no `cwd` if they were damaged, and then no turn may run.
    pub settings: Settings,
    /// The `seq` of its latest event, or 0 if it has none.
    pub last_seq: u64,
    /// The time of that event, in milliseconds since 1970.
    pub used_ms: Option<u64>,
    /// For a child agent, the session that started it.
    pub parent_id: Option<String>,
}

impl Store {
    /// Adds a session with no events. It waits for the disk, unless the session is a child, of which
    /// nobody hears before its first turn is synced.
    pub async fn create_session(
        &self,
        id: &str,
        parent_id: Option<&str>,
        model: Option<&ModelId>,
        settings: &Settings,
    ) -> Result<()> {
        let durability = if parent_id.is_some() { Durability::Written } else { Durability::Synced };
        let id = id.to_owned();
        let parent_id = parent_id.map(str::to_owned);
        let model = model.map(ModelId::to_string);
        let settings = serde_json::to_string(settings)?;
        let insert = move |db: &Connection| {
            db.prepare_cached(
                "INSERT INTO sessions (id, created_at, model, settings, parent_id)
                 VALUES (?, ?, ?, ?, ?)",
            )?
            .execute(params![id, now(), model, settings, parent_id])?;
            Ok(())
        };
        self.queue.write(durability, insert).await
    }

    /// The session with this id, if there is one.
    pub async fn session(&self, id: &str) -> Result<Option<SessionRecord>> {
        let id = id.to_owned();
        self.read(move |db| {
            let mut query = db.prepare_cached(&format!("{SELECT} AND id = ?"))?;
            query.query_and_then([&id], record)?.next().transpose()
        })
        .await
    }

    /// Replaces the session's settings, and its title unless that is empty.
    pub async fn update_session(&self, session: &SessionRecord) -> Result<()> {
        let (id, title) = (session.id.clone(), session.title.clone());
        let settings = serde_json::to_string(&session.settings)?;
        let sql =
            "UPDATE sessions SET title = coalesce(nullif(?, ''), title), settings = ? WHERE id = ?";
        self.queue.write(Durability::Synced, move |db| run(db, sql, [&title, &settings, &id])).await
    }

    /// The ids of the session's descendants, each before its parent's, and then its own.
    pub async fn family(&self, id: &str) -> Result<Vec<String>> {
        let id = id.to_owned();
        self.read(move |db| {
            let mut query = db.prepare_cached(
                "WITH RECURSIVE family (id, depth) AS (
                     VALUES (?1, 0)
                     UNION ALL
                     SELECT sessions.id, depth + 1 FROM sessions JOIN family ON parent_id = family.id
                     -- Damage can make a session its own ancestor.
                     WHERE sessions.id NOT IN hidden_sessions AND sessions.id != ?1
                 )
                 SELECT id FROM family ORDER BY depth DESC",
            )?;
            Ok(query.query_map([&id], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?)
        })
        .await
    }

    /// The top-level sessions in which nothing has happened since `time`, their children included.
    ///
    /// Each session is judged by its last event. With `only`, just that one is checked, but by all
    /// of its events, since the clock may have been wrong for the last.
    pub async fn unused_since(
        &self,
        time: SystemTime,
        only: Option<String>,
    ) -> Result<Vec<String>> {
        let seconds = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        self.read(move |db| {
            let (among, limit) =
                if only.is_some() { ("id = ?", "") } else { ("? IS NULL", "LIMIT 1") };
            let mut query = db.prepare_cached(&format!(
                "WITH RECURSIVE family (root, id, created_at) AS (
                     SELECT id, id, created_at FROM sessions
                     WHERE parent_id IS NULL AND id NOT IN hidden_sessions AND {among}
                     UNION ALL
                     SELECT root, sessions.id, sessions.created_at
                     FROM sessions JOIN family ON parent_id = family.id
                 )
                 SELECT root FROM family GROUP BY root HAVING max(max(
                     unixepoch(created_at),
                     coalesce((SELECT max(json ->> 'at_ms') / 1000 FROM (
                         SELECT json FROM events WHERE session_id = family.id AND json_valid(json)
                         ORDER BY seq DESC {limit}
                     )), 0)
                 )) < ?",
            ))?;
            let ids = query.query_map(params![only, seconds], |row| row.get(0))?;
            Ok(ids.collect::<rusqlite::Result<_>>()?)
        })
        .await
    }

    /// The usage and the cost of the session's finished turns.
    pub async fn spending(&self, id: &str) -> Result<(Usage, Costs)> {
        let id = id.to_owned();
        self.read(move |db| {
            let mut query = db.prepare_cached(&format!(
                "SELECT json -> 'usage', json ->> 'cost', json ->> 'currency' FROM {}",
                endings()
            ))?;
            let mut rows = query.query([&id])?;
            let mut usage = Usage::default();
            let mut costs = Costs::default();
            while let Some(row) = rows.next()? {
                // A damaged ending counts for nothing.
                usage += serde_json::from_str(json_at(row, 0)).unwrap_or_default();
                costs.add(row.get(1).unwrap_or_default(), row.get(2).unwrap_or_default());
            }
            Ok((usage, costs))
        })
        .await
    }
}

/// The current time, as the `created_at` columns hold it.
pub(crate) fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}

/// None if they are damaged.
pub(crate) fn settings(json: &str) -> Option<Settings> {
    serde_json::from_str(json).ok()
}

pub(crate) fn model(id: String) -> Option<ModelId> {
    id.try_into().ok()
}

/// Reads a row of `SELECT`. A damaged one can still be listed, read and deleted.
pub(crate) fn record(row: &Row<'_>) -> Result<SessionRecord> {
    Ok(SessionRecord {
        number: row.get(0)?,
        id: text(row, 1)?,
        created_at: text(row, 2)?,
        title: text(row, 3)?,
        model: model(text(row, 4)?),
        settings: settings(json_at(row, 5)).unwrap_or_default(),
        last_seq: row.get(6).unwrap_or_default(),
        used_ms: row.get(8).unwrap_or_default(),
        parent_id: Some(text(row, 7)?).filter(|id| !id.is_empty()),
    })
}
