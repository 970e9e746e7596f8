//! Finding sessions: by their parent, their folder, their words or the start of their id.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use rusqlite::{Connection, params};
use turnhouse_protocol::EventKind;

use crate::{
    Result, SessionRecord, Store,
    events::{json_at, parse},
    parts::WHOLE_JSON,
    schema::clamped,
    sessions::{SELECT, record},
};

const ACTIVE: &str = "AND id IN (SELECT session_id FROM turns WHERE finished_seq IS NULL)";

/// A session is listed if it passes all that is given.
#[derive(Clone, Default)]
pub struct Filter {
    pub parent_id: Option<String>,
    /// Its folder leads here. Canonical.
    pub cwd: Option<PathBuf>,
    /// Each of its words is in the title, a prompt or a reply.
    pub query: Option<String>,
    /// It has a turn that has not ended.
    pub is_active: bool,
    /// How long to look before the page ends, however few it has.
    pub within: Option<Duration>,
}

#[derive(Default)]
pub struct Listing {
    pub sessions: Vec<SessionRecord>,
    /// The next page's `before`.
    pub next: Option<u64>,
}

impl Store {
    /// The newest sessions that are older than the one numbered `before`.
    pub async fn sessions(
        &self,
        filter: Filter,
        before: Option<u64>,
        count: usize,
    ) -> Result<Listing> {
        let before = before.map_or(i64::MAX, clamped);
        self.read(move |db| {
            let Filter { parent_id, cwd, query, is_active, within } = &filter;
            let among = if parent_id.is_some() { "parent_id = ?" } else { "? IS NULL" };
            let active = if *is_active { ACTIVE } else { "" };
            let mut statement = db.prepare_cached(&format!(
                "{SELECT} {active} AND {among} AND number < ? ORDER BY number DESC"
            ))?;
            let mut sessions = statement.query_and_then(params![parent_id, before], record)?;
            let mut page = Listing::default();
            let began = Instant::now();
            // Most sessions share their folder with the one before.
            let mut last_folder = (PathBuf::new(), false);
            while let Some(session) = sessions.next().transpose()? {
                let (number, folder) = (session.number, session.settings.cwd());
                if cwd.is_some() && last_folder.0 != folder {
                    let is_it =
                        cwd.as_deref() == Some(folder) || folder.canonicalize().ok() == *cwd;
                    last_folder = (folder.to_owned(), is_it);
                }
                if (cwd.is_none() || last_folder.1)
                    && has_words(db, &session, query.as_deref().unwrap_or(""))?
                {
                    if page.sessions.len() == count {
                        page.next = page.sessions.last().map(|last| last.number);
                        break;
                    }
                    page.sessions.push(session);
                }
                if within.is_some_and(|within| began.elapsed() >= within) {
                    page.next = Some(number);
                    break;
                }
            }
            Ok(page)
        })
        .await
    }

    /// At most `count` of the ids that begin so.
    pub async fn ids_beginning(&self, prefix: &str, count: usize) -> Result<Vec<String>> {
        let prefix = prefix.to_owned();
        self.read(move |db| {
            let mut query = db.prepare_cached(
                "SELECT id FROM sessions WHERE id >= ?1 AND id < ?1 || char(0x10ffff) AND id NOT IN hidden_sessions
                 ORDER BY id DESC LIMIT ?2",
            )?;
            Ok(query.query_map(params![prefix, count], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?)
        })
        .await
    }
}

fn has_words(db: &Connection, session: &SessionRecord, query: &str) -> Result<bool> {
    let query = query.to_lowercase();
    let title = session.title.to_lowercase();
    let mut missing = Vec::from_iter(query.split_whitespace().filter(|word| !title.contains(word)));
    if missing.is_empty() {
        return Ok(true);
    }
    let mut statement = db.prepare_cached(&format!(
        "SELECT seq, {WHOLE_JSON} FROM events WHERE session_id = ? AND in_history"
    ))?;
    let mut rows = statement.query([&session.id])?;
    while !missing.is_empty()
        && let Some(row) = rows.next()?
    {
        if let Some(EventKind::Message { message, .. }) =
            parse(&session.id, row.get(0)?, json_at(row, 1)).map(|it| it.kind)
        {
            let text = message.content.text_joined("\n").to_lowercase();
            missing.retain(|word| !text.contains(word));
        }
    }
    Ok(missing.is_empty())
}
