//! The index's tables, and adding the log's new lines to them.

use std::{collections::HashMap, ops::RangeInclusive};

use rusqlite::{Connection, OptionalExtension, params};
use serde_json::json;
use turnhouse_gate::audit::Positions;

use crate::{
    IndexError,
    entry::{Entry, Facet, OUTCOME},
    query::{self, clamped},
    tally::Tally,
};

/// An index of any other version is built again.
const VERSION: u32 = 3;
/// The most records that one row of `tallies` spans. A question that cuts through a row reads those from the log.
const STRETCH: usize = 8192;

/// A `position` is that of a line in the log, and a `time` is in microseconds.
const TABLES: &str = "
    DROP TABLE IF EXISTS progress; DROP TABLE IF EXISTS facets; DROP TABLE IF EXISTS records; DROP TABLE IF EXISTS tallies;
    CREATE TABLE progress (layout, position, line, unreadable);
    CREATE TABLE facets (id INTEGER PRIMARY KEY, event, model, project, key, plugin, host, outcome);
    CREATE TABLE records (position INTEGER PRIMARY KEY, time, facet, session, call, seq, sent, received);
    CREATE TABLE tallies (facet, day, first_position, last_position, first_time, last_time, tally);";
/// Made after the first rows, which is quicker.
const INDEXES: &str = "
    CREATE INDEX IF NOT EXISTS by_facet ON records (facet, time);
    CREATE INDEX IF NOT EXISTS by_session ON records (session);
    CREATE INDEX IF NOT EXISTS by_call ON records (call) WHERE call IS NOT NULL;";

/// How far the index has read.
struct Progress {
    layout: String,
    /// That of the last line. In a hash chain, that line stands for all before it.
    position: u64,
    line: Vec<u8>,
    unreadable: u64,
}

/// The calls of one facet and day in one stretch of the log.
struct Stretch {
    positions: RangeInclusive<u64>,
    times: RangeInclusive<i64>,
    tally: Tally,
}

struct Update<'a> {
    index: &'a Connection,
    facets: HashMap<Facet, u64>,
    /// Of each session's latest call.
    projects: HashMap<String, Option<String>>,
    stretches: HashMap<(u64, String), Stretch>,
    added: usize,
    /// Whether the index had rows before.
    is_continued: bool,
}

/// Gives how many of the log's lines are not records.
pub(crate) fn catch_up(index: &Connection, log: &Positions) -> Result<u64, IndexError> {
    let progress = progress(index, log)?;
    if progress.is_none() {
        index.execute_batch(TABLES)?;
        index.pragma_update(None, "user_version", VERSION)?;
    }
    let start = progress.as_ref().map_or(0, |it| it.position + it.line.len() as u64 + 1);
    let mut unreadable = progress.map_or(0, |it| it.unreadable);
    let facets = query::facets(index)?.into_iter().map(|(id, facet)| (facet, id)).collect();
    let mut update = Update {
        index,
        facets,
        projects: HashMap::new(),
        stretches: HashMap::new(),
        added: 0,
        is_continued: start > 0,
    };
    let mut last = None;
    log.lines_from(start, |position, line| {
        match Entry::parse(&line) {
            Some(entry) => update.add(position, &entry)?,
            None => unreadable += 1,
        }
        last = Some((position, line));
        Ok::<_, IndexError>(())
    })?;
    update.end_stretch()?;
    index.execute_batch(INDEXES)?;
    if let Some((position, line)) = last {
        index.execute(
            "REPLACE INTO progress (rowid, layout, position, line, unreadable) VALUES (1, ?, ?, ?, ?)",
            params![log.layout(), position, line, unreadable],
        )?;
    }
    Ok(unreadable)
}

/// None unless the log only has grown since.
fn progress(index: &Connection, log: &Positions) -> Result<Option<Progress>, IndexError> {
    if index.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))? != VERSION {
        return Ok(None);
    }
    let saved = index.query_one("SELECT * FROM progress", [], |row| {
        let (layout, position, line, unreadable) = row.try_into()?;
        Ok(Progress { layout, position, line, unreadable })
    });
    let Some(saved) = saved.optional()? else { return Ok(None) };
    let holds =
        log.layout().starts_with(&saved.layout) && log.line_at(saved.position)? == saved.line;
    Ok(holds.then_some(saved))
}

impl Update<'_> {
    fn add(&mut self, position: u64, entry: &Entry<'_>) -> rusqlite::Result<()> {
        let mut facet = entry.facet();
        if let Some(session) = &entry.session_id {
            self.share_project(session, &mut facet)?;
        }
        let is_an_outcome = facet.event == OUTCOME;
        let call = entry.call_id.as_ref().filter(|_| facet.model.is_some());
        let facet = self.id_of(facet)?;
        let time = entry.time.as_microsecond();
        let [seq, sent, received] =
            [Some(entry.seq), entry.sent_bytes(), entry.received_bytes].map(|it| it.map(clamped));
        self.index
            .prepare_cached("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?
            .execute(params![position, time, facet, entry.session_id, call, seq, sent, received])?;
        if is_an_outcome {
            let new = || Stretch {
                positions: position..=position,
                times: time..=time,
                tally: Tally::default(),
            };
            let Stretch { positions, times, tally } =
                self.stretches.entry((facet, entry.day())).or_insert_with(new);
            *positions = *positions.start()..=position;
            // The clock may have been set back.
            *times = time.min(*times.start())..=time.max(*times.end());
            tally.add(entry);
        }
        self.added += 1;
        if self.added.is_multiple_of(STRETCH) { self.end_stretch() } else { Ok(()) }
    }

    /// Only a provider call's record names a project. Those of its session's tools and connections take that.
    fn share_project(&mut self, session: &str, facet: &mut Facet) -> rusqlite::Result<()> {
        if facet.model.is_some() {
            self.projects.insert(session.to_owned(), facet.project.clone());
        } else if let Some(project) = self.projects.get(session) {
            facet.project.clone_from(project);
        } else {
            let sql = "SELECT project FROM records JOIN facets ON facet = id WHERE session = ? \
                       ORDER BY position DESC LIMIT 1";
            if self.is_continued {
                facet.project =
                    self.index.query_one(sql, [session], |row| row.get(0)).optional()?.flatten();
            }
            self.projects.insert(session.to_owned(), facet.project.clone());
        }
        Ok(())
    }

    fn id_of(&mut self, facet: Facet) -> rusqlite::Result<u64> {
        if let Some(id) = self.facets.get(&facet) {
            return Ok(*id);
        }
        let (id, Facet { event, model, project, key, plugin, host, outcome }) =
            (self.facets.len() as u64, &facet);
        self.index.execute(
            "INSERT INTO facets VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            params![id, event, model, project, key, plugin, host, outcome],
        )?;
        self.facets.insert(facet, id);
        Ok(id)
    }

    fn end_stretch(&mut self) -> rusqlite::Result<()> {
        let mut insert =
            self.index.prepare_cached("INSERT INTO tallies VALUES (?, ?, ?, ?, ?, ?, ?)")?;
        for ((facet, day), Stretch { positions, times, tally }) in self.stretches.drain() {
            let tally = json!(tally).to_string();
            insert.execute(params![
                facet,
                day,
                positions.start(),
                positions.end(),
                times.start(),
                times.end(),
                tally
            ])?;
        }
        Ok(())
    }
}
