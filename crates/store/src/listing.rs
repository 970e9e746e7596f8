//! Finding sessions: by their parent, their folder, their words or the start of their id.

use std::{
    path::{Path, PathBuf},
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
/// Rules most sessions out of a search without parsing anything. An event that is stored in parts always passes.
const MAY_HAVE_WORD: &str = "?1 IS NULL OR coalesce(title, '') LIKE ?1 OR EXISTS (
    SELECT 1 FROM events WHERE session_id = sessions.id AND in_history AND (json GLOB '[1-9]*' OR json LIKE ?1))";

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
            let among = if parent_id.is_some() { "parent_id = ?2" } else { "?2 IS NULL" };
            let active = if *is_active { ACTIVE } else { "" };
            let mut statement = db.prepare_cached(&format!(
                "SELECT number, {MAY_HAVE_WORD} FROM sessions
                 WHERE id NOT IN hidden_sessions {active} AND {among} AND number < ?3 ORDER BY number DESC"
            ))?;
            let query = query.as_deref().unwrap_or("").to_lowercase();
            let sieve = query.split_whitespace().max_by_key(|word| word.len()).map(like_pattern);
            let mut rows = statement.query(params![sieve, parent_id, before])?;
            let mut by_number = db.prepare_cached(&format!("{SELECT} AND number = ?"))?;
            // Most sessions share their folder with the one before.
            let mut last_folder = (PathBuf::new(), false);
            let mut is_in_the_folder = |folder: &Path| {
                if cwd.is_some() && last_folder.0 != folder {
                    let is_it =
                        cwd.as_deref() == Some(folder) || folder.canonicalize().ok() == *cwd;
                    last_folder = (folder.to_owned(), is_it);
                }
                cwd.is_none() || last_folder.1
            };
            let mut page = Listing::default();
            let began = Instant::now();
            while let Some(row) = rows.next()? {
                let (number, may_have_words): (u64, bool) = row.try_into()?;
                if may_have_words
                    && let Some(session) = by_number.query_and_then([number], record)?.next().transpose()?
                    && is_in_the_folder(session.settings.cwd())
                    && has_words(db, &session, &query)?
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

/// Matches at least the JSON of any text that has this word. `LIKE` knows the cases only of ASCII, and JSON escapes
/// some of that, so all else stands for any text.
fn like_pattern(word: &str) -> String {
    // The lower case of İ begins with a plain i.
    let word = word.replace("i\u{307}", "%");
    let plain_parts = word.split(|c: char| !c.is_ascii_graphic() || c == '"' || c == '\\');
    format!("%{}%", Vec::from_iter(plain_parts.filter(|part| !part.is_empty())).join("%"))
}

/// `query` is in lower case.
fn has_words(db: &Connection, session: &SessionRecord, query: &str) -> Result<bool> {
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
