//! Finding damage, and having it set aside.

use rusqlite::Connection;
use turnhouse_protocol::EventKind;

use crate::{
    Result, Store, StoreError, audit,
    events::{json_at, parse},
    parts::WHOLE_JSON,
    schema::{self, run, text},
    sessions,
};

/// Damage to one page can make a finding of every row.
const MAX_FINDINGS: usize = 100;

impl Store {
    /// Reads every page and every record, and says what is damaged. That includes what the daemon has
    /// set aside by itself since the last [`repair`](Self::repair).
    pub async fn check(&self) -> Result<Vec<String>> {
        self.readers
            .read(|db| Ok([set_aside_earlier(db).unwrap_or_default(), inspect(db)].concat()))
            .await
    }

    /// Whether deleting a session makes the file smaller, at least after a start. A repair sees to it
    /// that it does.
    pub async fn can_shrink(&self) -> Result<bool> {
        self.readers.read(|db| Ok(schema::can_shrink(db)? || schema::is_small(db)?)).await
    }

    /// Rebuilds the file without what is damaged, if anything is. Says what has been set aside.
    pub async fn repair(&self) -> Result<Vec<String>> {
        let found = self.readers.read(|db| Ok(inspect(db))).await?;
        self.queue
            .chore(move |writer| {
                if !found.is_empty() {
                    writer.rebuild(&found)?;
                }
                schema::make_shrinkable(writer.connection()?)?;
                writer.transact(|db| {
                    let damage = set_aside_earlier(db)?;
                    run(db, "DELETE FROM damage", []).map(|()| damage)
                })
            })
            .await
    }
}

impl StoreError {
    /// As one of a check's findings, which have no advice of their own.
    pub(crate) fn finding(&self) -> String {
        match self {
            Self::Corrupt(cause) => format!("a page is damaged: {cause}"),
            Self::Damaged => "a record is damaged".into(),
            other => other.to_string(),
        }
    }
}

fn set_aside_earlier(db: &Connection) -> Result<Vec<String>> {
    let mut query = db.prepare("SELECT finding FROM damage")?;
    Ok(query.query_map([], |row| text(row, 0))?.collect::<rusqlite::Result<_>>()?)
}

fn inspect(db: &Connection) -> Vec<String> {
    type Check = fn(&Connection, &mut Vec<String>) -> Result<()>;
    let checks: [(&str, Check); 6] = [
        ("the file", check_pages),
        ("the sessions", check_sessions),
        ("the events", check_events),
        ("the turns", check_turns),
        ("the memories", check_memories),
        ("the audit log's checkpoint", |db, _| audit::mirror(db).map(drop)),
    ];
    let mut findings = Vec::new();
    for (part, check) in checks {
        if let Err(error) = check(db, &mut findings) {
            findings.push(format!("in {part}, {}", error.finding()));
        }
    }
    findings.dedup();
    abridge(&mut findings);
    findings
}

pub(crate) fn abridge(findings: &mut Vec<String>) {
    if let Some(more @ 1..) = findings.len().checked_sub(MAX_FINDINGS) {
        findings.truncate(MAX_FINDINGS);
        findings.push(format!("and {more} more"));
    }
}

fn check_pages(db: &Connection, findings: &mut Vec<String>) -> Result<()> {
    let mut query = db.prepare("PRAGMA integrity_check(5)")?;
    for report in query.query_map([], |row| text(row, 0))? {
        let report = report?;
        let faults = report.lines().filter(|line| *line != "ok" && !line.starts_with("***"));
        findings.extend(faults.map(|fault| format!("a page is damaged: {fault}")));
    }
    Ok(())
}

fn check_sessions(db: &Connection, findings: &mut Vec<String>) -> Result<()> {
    let mut query = db.prepare(
        "SELECT id, settings, model, number <= (SELECT number FROM sessions WHERE id = own.parent_id)
         FROM sessions own",
    )?;
    let mut rows = query.query([])?;
    while let Some(row) = rows.next()? {
        let id = text(row, 0)?;
        if sessions::settings(json_at(row, 1)).is_none() {
            findings.push(format!("the settings of session {id} are damaged"));
        }
        if row.get::<_, Option<bool>>(3)? == Some(true) {
            findings.push(format!("the parent of session {id} is damaged"));
        }
        if row
            .get::<_, Option<String>>(2)
            .ok()
            .is_none_or(|model| model.is_some_and(|it| sessions::model(it).is_none()))
        {
            findings.push(format!("the model of session {id} is damaged"));
        }
    }
    Ok(())
}

fn check_events(db: &Connection, findings: &mut Vec<String>) -> Result<()> {
    let db = db.unchecked_transaction()?;
    let mut query = db.prepare(&format!(
        "SELECT session_id, seq, {WHOLE_JSON}, session_id IN (SELECT id FROM sessions) FROM events
         WHERE session_id NOT IN hidden_sessions ORDER BY session_id, seq"
    ))?;
    // A turn whose row had lost its ending has been given a second one.
    let mut turn = db.prepare(
        "SELECT 1 FROM turns WHERE id = ?1 AND session_id = ?2
         AND (?3 = queued_seq OR ?3 > queued_seq AND ?3 <= finished_seq)",
    )?;
    let mut rows = query.query([])?;
    let mut previous = (String::new(), 0);
    while let Some(row) = rows.next()? {
        let session = text(row, 0)?;
        let seq = row.get(1).unwrap_or(0);
        let expected = if previous.0 == session { previous.1 + 1 } else { 1 };
        if expected == 1 && !row.get::<_, bool>(3)? {
            findings.push(format!("session {session} is missing, though it has events"));
        }
        if seq > expected {
            findings.push(format!("event {expected} of session {session} is missing"));
        }
        match parse(&session, seq, json_at(row, 2)) {
            None => findings.push(format!("event {seq} of session {session} is damaged")),
            Some(event) => {
                let is_indexed =
                    matches!(event.kind, EventKind::TurnQueued { .. } | EventKind::TurnFinished(_));
                if is_indexed && !turn.exists((&event.turn_id, &session, seq))? {
                    findings
                        .push(format!("turn {} of session {session} is damaged", event.turn_id));
                }
            }
        }
        previous = (session, seq);
    }
    Ok(())
}

fn check_turns(db: &Connection, findings: &mut Vec<String>) -> Result<()> {
    let mut query = db.prepare(
        "SELECT id, session_id FROM turns WHERE session_id NOT IN hidden_sessions AND NOT EXISTS (
             SELECT 1 FROM events
             WHERE events.session_id = turns.session_id AND seq = coalesce(finished_seq, queued_seq)
         )",
    )?;
    for turn in query.query_map([], |row| Ok((text(row, 0)?, text(row, 1)?)))? {
        let (id, session) = turn?;
        findings.push(format!("the last event of turn {id} of session {session} is missing"));
    }
    Ok(())
}

fn check_memories(db: &Connection, findings: &mut Vec<String>) -> Result<()> {
    let mut query = db.prepare("SELECT id, workspace, kind, text, created_at FROM memories")?;
    let mut rows = query.query([])?;
    while let Some(row) = rows.next()? {
        if <(u64, String, String, String, String)>::try_from(row).is_err() {
            findings.push(format!("memory {} is damaged", row.get::<_, i64>(0)?));
        }
    }
    Ok(())
}
