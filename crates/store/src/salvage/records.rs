//! Sorting salvaged rows into their tables, and filling in for those that are lost.

use std::collections::{BTreeMap, HashMap, HashSet};

use rusqlite::{
    Connection, Row, params,
    types::Type::{Integer, Null, Text},
};
use turnhouse_gate::audit::Checkpoint;
use turnhouse_protocol::EventKind;

use super::pages::Found;
use crate::{
    NewEvent, Result, StoreError, Submission,
    events::{self, json_at},
    parts::WHOLE_JSON,
    schema::{run, text},
    sessions,
};

/// No event is shorter, so a file's size bounds the `seq` that an undamaged row can have.
const MIN_EVENT_BYTES: u64 = 64;

pub(super) struct Salvage<'a> {
    db: &'a Connection,
    max_seq: u64,
    /// Whether any row was seen. If none is, the file was never a store.
    has_rows: bool,
    /// By session, the highest `seq` of which there is any trace.
    last_seqs: BTreeMap<String, u64>,
    hidden: HashSet<String>,
    /// The rows of the events that are kept in parts: session, `seq` and number of parts.
    in_parts: Vec<(String, u64, String)>,
    /// As their events have them.
    turns: HashMap<String, Turn>,
    /// As the old table has them, which only makes up for what the events do not say.
    indexed: HashMap<String, Turn>,
}

#[derive(Default)]
struct Turn {
    session_id: String,
    key: Option<String>,
    queued_seq: Option<u64>,
    finished_seq: Option<u64>,
}

impl<'a> Salvage<'a> {
    pub(super) fn new(db: &'a Connection, file_bytes: u64) -> Self {
        Self {
            db,
            max_seq: file_bytes / MIN_EVENT_BYTES,
            has_rows: false,
            last_seqs: BTreeMap::default(),
            hidden: HashSet::default(),
            in_parts: Vec::new(),
            turns: HashMap::default(),
            indexed: HashMap::default(),
        }
    }

    /// Rows of any other shape belong to indexes, which are made anew.
    pub(super) fn take(&mut self, found: Found<'_, '_>) -> Result<()> {
        self.has_rows = true;
        let row = match found {
            Found::InTable(row) => row,
            Found::InIndex(row) => {
                self.take_turn(row);
                return Ok(());
            }
        };
        let types = [0, 1, 2, 3, 4, 5].map(|at| row.get_ref(at).map_or(Null, |it| it.data_type()));
        let rowid: i64 = row.get(7)?;
        match types {
            [Text, Integer, Integer, _, Null, Null] => self.take_event(row),
            [Integer, Integer, Text, Text, Null, Null] => {
                let part = params![
                    row.get::<_, i64>(0)?,
                    row.get::<_, i64>(1)?,
                    text(row, 2)?,
                    json_at(row, 3)
                ];
                run(self.db, "INSERT OR IGNORE INTO event_parts VALUES (?, ?, ?, ?)", part)
            }
            [Null, Text, Text, _, _, Text] => self.take_session(rowid, row),
            [Null, Text, Text, Text, Text, Null] => {
                let [workspace, kind, note, created_at] = [1, 2, 3, 4].map(|at| text(row, at));
                let sql = "INSERT OR IGNORE INTO memories VALUES (?, ?, ?, ?, ?)";
                run(self.db, sql, params![rowid, workspace?, kind?, note?, created_at?])
            }
            [Null, Integer, Text, Null, ..] => match serde_json::from_str(json_at(row, 2)) {
                Ok(Checkpoint { head, .. }) => {
                    let sql = "REPLACE INTO audit_checkpoint VALUES (1, ?, ?)";
                    run(self.db, sql, params![head.seq, json_at(row, 2)])
                }
                Err(_) => Ok(()),
            },
            [Null, Text, Null, Null, ..] => run(
                self.db,
                "REPLACE INTO audit_mirror VALUES (?, ?)",
                params![rowid, text(row, 1)?],
            ),
            [Text, Text, Null, ..] => {
                run(self.db, "INSERT INTO damage VALUES (?, ?)", [text(row, 0)?, text(row, 1)?])
            }
            [Text, Null, Null, ..] => {
                self.hidden.insert(text(row, 0)?);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Makes the tables consistent, and says what was lost.
    pub(super) fn finish(mut self) -> Result<Vec<String>> {
        if !self.has_rows {
            return Err(StoreError::Foreign);
        }
        for (session_id, seq, parts) in std::mem::take(&mut self.in_parts) {
            let sql =
                format!("SELECT {WHOLE_JSON} FROM (SELECT ? session_id, ? seq, ? json) events");
            let json =
                self.db.query_row(&sql, params![session_id, seq, parts], |row| text(row, 0))?;
            self.keep_event(session_id, seq, &json, &parts)?;
        }
        let mut lost = Vec::new();
        self.last_seqs.retain(|id, _| !self.hidden.contains(id));
        for (id, last_seq) in &self.last_seqs {
            lost.extend(self.complete_session(id, *last_seq)?);
        }
        for id in &self.hidden {
            run(self.db, "DELETE FROM events WHERE session_id = ?", [id])?;
            run(self.db, "DELETE FROM sessions WHERE id = ?", [id])?;
        }
        run(
            self.db,
            "UPDATE sessions AS own SET parent_id = NULL
             WHERE NOT EXISTS (SELECT 1 FROM sessions WHERE id = own.parent_id AND number < own.number)",
            [],
        )?;
        run(
            self.db,
            "DELETE FROM event_parts WHERE session_id NOT IN (SELECT id FROM sessions)",
            [],
        )?;
        self.index_turns()?;
        Ok(lost)
    }

    fn take_session(&mut self, number: i64, row: &Row<'_>) -> Result<()> {
        let id = text(row, 1)?;
        let title = Some(text(row, 3)?).filter(|title| !title.is_empty());
        let model = sessions::model(text(row, 4)?).map(String::from);
        let settings = Some(json_at(row, 5)).filter(|json| sessions::settings(json).is_some());
        let parent_id = Some(text(row, 6)?).filter(|id| !id.is_empty());
        run(
            self.db,
            "INSERT OR IGNORE INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?)",
            params![number, id, text(row, 2)?, title, model, settings.unwrap_or("{}"), parent_id],
        )
    }

    fn take_event(&mut self, row: &Row<'_>) -> Result<()> {
        let session_id = text(row, 0)?;
        let seq = row.get(1).unwrap_or(0);
        self.saw(&session_id, seq);
        let json = json_at(row, 3);
        if json.parse::<u32>().is_ok() {
            self.in_parts.push((session_id, seq, json.to_owned()));
            return Ok(());
        }
        self.keep_event(session_id, seq, json, json)
    }

    /// `stored` is what its row holds, which is `json` unless that is in parts.
    fn keep_event(&mut self, session_id: String, seq: u64, json: &str, stored: &str) -> Result<()> {
        let Some(event) = events::parse(&session_id, seq, json) else { return Ok(()) };
        let is_history = event.kind.class().is_history;
        run(
            self.db,
            "INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?)",
            params![session_id, seq, is_history, stored],
        )?;
        let turn = self.turns.entry(event.turn_id).or_default();
        match event.kind {
            EventKind::TurnQueued { .. } => turn.queued_seq = Some(seq),
            EventKind::TurnFinished(_) => turn.finished_seq = turn.finished_seq.max(Some(seq)),
            _ => {}
        }
        turn.session_id = session_id;
        Ok(())
    }

    fn take_turn(&mut self, row: &Row<'_>) {
        let Ok((id, session_id, key, queued_seq, finished_seq)) = row.try_into() else { return };
        let turn = Turn { session_id, key, queued_seq: Some(queued_seq), finished_seq };
        self.saw(&turn.session_id, finished_seq.unwrap_or(queued_seq));
        self.indexed.insert(id, turn);
    }

    fn saw(&mut self, session_id: &str, seq: u64) {
        if seq <= self.max_seq {
            let last_seq = self.last_seqs.entry(session_id.to_owned()).or_default();
            *last_seq = seq.max(*last_seq);
        }
    }

    /// Gives the session a row if it has none, and a stand-in for each event that it lacks.
    fn complete_session(&self, id: &str, last_seq: u64) -> Result<Vec<String>> {
        let mut lost = Vec::new();
        let mut query = self.db.prepare_cached("SELECT seq FROM events WHERE session_id = ?")?;
        let kept: HashSet<u64> =
            query.query_map([id], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?;
        if !self.db.prepare_cached("SELECT 1 FROM sessions WHERE id = ?")?.exists([id])? {
            if kept.is_empty() {
                return Ok(vec![format!("session {id} is lost")]);
            }
            let sql = "INSERT INTO sessions (id, created_at, settings) VALUES (?, ?, '{}')";
            run(self.db, sql, [id, &sessions::now()])?;
            lost.push(format!("the settings of session {id} are lost"));
        }
        let missing = Vec::from_iter((1..=last_seq).filter(|seq| !kept.contains(seq)));
        for seq in &missing {
            NewEvent::new(&events::damaged(id, *seq), &Submission::default())?.insert(self.db)?;
        }
        lost.extend(missing.chunk_by(|seq, next| seq + 1 == *next).map(|run| match run {
            [first, .., last] => format!("events {first} to {last} of session {id} are lost"),
            _ => format!("event {} of session {id} is lost", run[0]),
        }));
        Ok(lost)
    }

    fn index_turns(mut self) -> Result<()> {
        for (id, turn) in self.turns {
            let old = self.indexed.remove(&id).filter(|old| old.session_id == turn.session_id);
            let old = old.unwrap_or_default();
            let is_in_the_log =
                |seq: &u64| self.last_seqs.get(&turn.session_id).is_some_and(|last| seq <= last);
            let finished_seq = turn.finished_seq.or(old.finished_seq.filter(is_in_the_log));
            let queued_seq = turn.queued_seq.or(old.queued_seq).or(finished_seq);
            if let Some(queued_seq) = queued_seq.filter(is_in_the_log) {
                let sql = "INSERT OR IGNORE INTO turns VALUES (?, ?, ?, ?, ?)";
                run(self.db, sql, params![id, turn.session_id, old.key, queued_seq, finished_seq])?;
            }
        }
        Ok(())
    }
}
