//! What is remembered of each workspace, with a full-text index.

use std::path::Path;

use rusqlite::{Connection, Params, params};
use turnhouse_home::Durability;
use turnhouse_protocol::api::Memory;

use crate::{
    Result, Store, Writer,
    schema::{clamped, text},
    sessions::now,
};

const COLUMNS: &str = "memories.id, workspace, kind, memories.text, created_at";
const MAX_QUERY_WORDS: usize = 64;
/// Of each kind, for each workspace, so that a record of calls never pushes out a note.
pub(crate) const MEMORIES_KEPT: usize = 1000;

impl Store {
    /// Adds a memory, and drops the oldest of its kind if there are too many. The same text is kept once.
    pub async fn remember(&self, workspace: &Path, kind: &'static str, text: String) -> Result<()> {
        let workspace = key(workspace);
        let insert = move |db: &Connection| {
            let same = "DELETE FROM memories WHERE workspace = ? AND kind = ? AND text = ?";
            db.prepare_cached(same)?.execute(params![workspace, kind, text])?;
            db.prepare_cached("INSERT INTO memories VALUES (NULL, ?, ?, ?, ?)")?
                .execute(params![workspace, kind, text, now()])?;
            db.prepare_cached(
                "DELETE FROM memories WHERE id IN (SELECT id FROM memories
                 WHERE workspace = ? AND kind = ? ORDER BY id DESC LIMIT -1 OFFSET ?)",
            )?
            .execute(params![workspace, kind, MEMORIES_KEPT])?;
            Ok(())
        };
        self.queue.write(Durability::Written, insert).await
    }

    /// The best matches for any word of the query, which is plain text and never FTS5's syntax.
    pub async fn recall(&self, workspace: &Path, query: &str, count: usize) -> Result<Vec<Memory>> {
        let words = query.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        let any_word = words
            .take(MAX_QUERY_WORDS)
            .map(|word| format!("\"{word}\""))
            .collect::<Vec<_>>()
            .join(" OR ");
        let workspace = key(workspace);
        let query = query.trim().to_owned();
        self.read(move |db| {
            let by_word = "JOIN memory_index ON memory_index.rowid = memories.id
                           WHERE workspace = ? AND memory_index MATCH ? ORDER BY rank LIMIT ?";
            let found = if any_word.is_empty() {
                Vec::new()
            } else {
                select(db, by_word, params![workspace, any_word, count])?
            };
            // Chinese and Japanese have no spaces for the index to find words by.
            let by_substring = "WHERE workspace = ? AND instr(text, ?) ORDER BY id DESC LIMIT ?";
            if found.is_empty() {
                select(db, by_substring, params![workspace, query, count])
            } else {
                Ok(found)
            }
        })
        .await
    }

    /// Up to `count` memories with an id above `after`, oldest first: one workspace's, or all.
    pub async fn memories(
        &self,
        workspace: Option<&Path>,
        after: u64,
        count: usize,
    ) -> Result<Vec<Memory>> {
        let workspace = workspace.map(key);
        let sql = "WHERE (?1 IS NULL OR workspace = ?1) AND id > ?2 ORDER BY id LIMIT ?3";
        self.read(move |db| select(db, sql, params![workspace, clamped(after), count])).await
    }

    /// Deletes the memories with these ids, and returns how many of them existed.
    pub async fn forget(&self, ids: &[u64]) -> Result<u64> {
        let condition = "FROM memories WHERE id IN (SELECT value FROM json_each(?))";
        let ids = serde_json::to_string(ids)?;
        let counted = ids.clone();
        let count = self
            .read(move |db| {
                let sql = format!("SELECT count(*) {condition}");
                Ok(db.query_row(&sql, [&counted], |row| row.get(0))?)
            })
            .await?;
        let delete = move |db: &Connection| {
            db.execute(&format!("DELETE {condition}"), [&ids])?;
            Ok(())
        };
        let forget = |writer: &mut Writer| {
            writer.transact_to_free(delete)?;
            writer.scrub();
            writer.sync()
        };
        self.queue.chore(forget).await.map(|()| count)
    }
}

fn select(db: &Connection, rest: &str, params: impl Params) -> Result<Vec<Memory>> {
    let mut query = db.prepare_cached(&format!("SELECT {COLUMNS} FROM memories {rest}"))?;
    let memories = query.query_and_then(params, |row| {
        let mut memory = Memory::default();
        memory.id = row.get(0)?;
        memory.workspace = text(row, 1)?.into();
        memory.kind = text(row, 2)?;
        memory.text = text(row, 3)?;
        memory.created_at = text(row, 4)?;
        Ok(memory)
    })?;
    memories.collect()
}

/// A workspace's path as the `workspace` column holds it.
fn key(workspace: &Path) -> String {
    workspace.display().to_string()
}
