//! Finding a turn without reading its session's log.

use std::collections::HashMap;

use rusqlite::{Connection, OptionalExtension, params, params_from_iter};
use turnhouse_protocol::{EventKind, FileChange};

use crate::{
    Result, Store,
    events::{json_at, title},
    parts::endings,
    schema::{run, text},
};

/// What is kept of the request for a turn, besides its prompt.
#[derive(Clone, Default)]
pub struct Submission {
    /// The client's idempotency key.
    pub key: Option<String>,
    /// What is needed to run the turn after a restart. It is kept until the turn ends.
    pub request: Option<String>,
}

/// Where a turn begins and ends in its session's log.
pub struct TurnState {
    pub id: String,
    pub session_id: String,
    pub queued_seq: u64,
    /// `None` while the turn is open, or if a crash left it so.
    pub finished_seq: Option<u64>,
    /// As in its [`Submission`].
    pub request: Option<String>,
}

impl Store {
    /// The turn with this id, in whichever session.
    pub async fn turn(&self, id: &str) -> Result<Option<TurnState>> {
        Ok(self.turns("id = ?", &[id]).await?.pop())
    }

    /// The session's turn that was queued with this idempotency key.
    pub async fn turn_by_key(&self, session_id: &str, key: &str) -> Result<Option<TurnState>> {
        Ok(self.turns("session_id = ? AND key = ?", &[session_id, key]).await?.pop())
    }

    /// The latest turn with this key among those of the session's children.
    pub async fn child_turn_by_key(&self, parent_id: &str, key: &str) -> Result<Option<TurnState>> {
        let condition = "session_id IN (SELECT id FROM sessions WHERE parent_id = ?) AND key = ?
                         ORDER BY id DESC LIMIT 1";
        Ok(self.turns(condition, &[parent_id, key]).await?.pop())
    }

    /// All of the session's, in order.
    pub async fn turns_of(&self, session_id: &str) -> Result<Vec<TurnState>> {
        self.turns("session_id = ? ORDER BY queued_seq", &[session_id]).await
    }

    /// The start of its prompt. Empty if that cannot be read.
    pub async fn title_of_turn(&self, id: &str) -> Result<String> {
        let Some(turn) = self.turn(id).await? else { return Ok(String::new()) };
        let mut page = self.events(&turn.session_id, turn.queued_seq.saturating_sub(1), 0).await?;
        Ok(match page.events.pop().map(|event| event.kind) {
            Some(EventKind::TurnQueued { prompt, .. }) => title(&prompt),
            _ => String::new(),
        })
    }

    /// The files that the ending of each of the session's turns names, by the turn's id.
    pub async fn changed_files(
        &self,
        session_id: &str,
    ) -> Result<HashMap<String, Vec<FileChange>>> {
        let session_id = session_id.to_owned();
        self.read(move |db| {
            let mut query =
                db.prepare_cached(&format!("SELECT id, json -> 'files' FROM {}", endings()))?;
            let files =
                |row: &rusqlite::Row<'_>| serde_json::from_str(json_at(row, 1)).unwrap_or_default();
            let turns = query.query_map([&session_id], |row| Ok((text(row, 0)?, files(row))))?;
            Ok(turns.collect::<rusqlite::Result<_>>()?)
        })
        .await
    }

    /// The turns that have no ending, for recovery. The newest session's come first, so a child's
    /// come before its parent's.
    pub async fn unfinished_turns(&self) -> Result<Vec<TurnState>> {
        self.turns("finished_seq IS NULL ORDER BY session_id DESC, queued_seq", &[]).await
    }

    /// The `seq` of the session's latest `turn_finished`.
    pub async fn last_ending(&self, session_id: &str) -> Result<Option<u64>> {
        let session_id = session_id.to_owned();
        self.read(move |db| {
            let sql = "SELECT max(finished_seq) FROM turns WHERE session_id = ?";
            Ok(db.query_row(sql, [&session_id], |row| row.get(0)).optional()?.flatten())
        })
        .await
    }

    /// A row that is damaged is left out.
    async fn turns(&self, condition: &'static str, params: &[&str]) -> Result<Vec<TurnState>> {
        let params: Vec<_> = params.iter().map(ToString::to_string).collect();
        self.read(move |db| {
            let mut query = db.prepare_cached(&format!(
                "SELECT id, session_id, queued_seq, finished_seq, json
                 FROM turns LEFT JOIN turn_requests ON turn_id = id
                 WHERE session_id NOT IN hidden_sessions AND {condition}"
            ))?;
            let turns = query.query_map(params_from_iter(&params), |row| {
                let request = Some(text(row, 4)?).filter(|json| !json.is_empty());
                Ok(row.try_into().ok().map(|(id, session_id, queued_seq, finished_seq)| {
                    TurnState { id, session_id, queued_seq, finished_seq, request }
                }))
            })?;
            Ok(turns.filter_map(|turn| turn.transpose()).collect::<rusqlite::Result<_>>()?)
        })
        .await
    }
}

pub(crate) fn insert(
    db: &Connection,
    id: &str,
    session_id: &str,
    seq: u64,
    Submission { key, request }: &Submission,
) -> Result<()> {
    run(db, "INSERT INTO turns VALUES (?, ?, ?, ?, NULL)", params![id, session_id, key, seq])?;
    request
        .iter()
        .try_for_each(|json| run(db, "INSERT INTO turn_requests VALUES (?, ?)", [id, json]))
}

pub(crate) fn finish(db: &Connection, id: &str, seq: u64) -> Result<()> {
    run(db, "UPDATE turns SET finished_seq = ? WHERE id = ?", params![seq, id])?;
    run(db, "DELETE FROM turn_requests WHERE turn_id = ?", [id])
}
