//! The mirror of the audit log's end, which lets one sync cover both that log and the sessions'.

use rusqlite::{Connection, OptionalExtension, params};
use turnhouse_gate::audit::{Head, Mirror, MirrorUpdate};

use crate::{
    Result, Store, StoreError,
    schema::{run, text},
};

impl Store {
    /// The newest record that the audit log is known to have had.
    pub async fn audit_head(&self) -> Result<Option<Head>> {
        self.read(|db| Ok(mirror(db)?.map(|mirror| mirror.head().clone()))).await
    }
}

pub(crate) fn mirror(db: &Connection) -> Result<Option<Mirror>> {
    // A running daemon changes both tables together.
    let db = db.unchecked_transaction()?;
    let json = db.query_row("SELECT json FROM audit_checkpoint", [], |row| text(row, 0));
    let Some(json) = json.optional()? else { return Ok(None) };
    let checkpoint = serde_json::from_str(&json).map_err(|_| StoreError::Damaged)?;
    let mut query = db.prepare("SELECT lines FROM audit_mirror ORDER BY last_seq")?;
    let lines = query.query_map([], |row| text(row, 0))?.collect::<rusqlite::Result<String>>()?;
    Ok(Some(Mirror::new(checkpoint, &lines)))
}

pub(crate) fn update_mirror(db: &Connection, update: &MirrorUpdate) -> Result<()> {
    if let Some(checkpoint) = &update.checkpoint {
        // Another process may have saved a later one.
        let save = "INSERT INTO audit_checkpoint VALUES (1, ?1, ?2)
                    ON CONFLICT (only) DO UPDATE SET seq = ?1, json = ?2
                    WHERE seq <= ?1 OR NOT json_valid(json) OR seq IS NOT json ->> 'seq'";
        run(db, save, params![checkpoint.head.seq, serde_json::to_string(checkpoint)?])?;
        run(db, "DELETE FROM audit_mirror WHERE last_seq <= ?", [checkpoint.head.seq])?;
    }
    if !update.lines.is_empty() {
        run(db, "REPLACE INTO audit_mirror VALUES (?, ?)", params![update.last_seq, update.lines])?;
    }
    Ok(())
}
