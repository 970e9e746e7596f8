//! The tables, their migrations, and opening the database.

use std::{path::Path, time::Duration};

use rusqlite::{
    Connection, TransactionBehavior, config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE,
};
use turnhouse_home::files;

use crate::{Result, StoreError};

/// How long to wait for another process to finish with the database.
pub(crate) const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

/// Each takes the format one version further. A released one is never edited.
pub(crate) const MIGRATIONS: [&str; 2] = [
    "
    CREATE TABLE sessions (
        number     INTEGER PRIMARY KEY AUTOINCREMENT,
        id         TEXT NOT NULL UNIQUE,
        created_at TEXT NOT NULL,
        title      TEXT,
        model      TEXT,
        settings   TEXT NOT NULL
    ) STRICT;
    CREATE TABLE events (
        session_id TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
        seq        INTEGER NOT NULL,
        in_history INTEGER NOT NULL,
        json       TEXT NOT NULL,
        PRIMARY KEY (session_id, seq)
    ) STRICT;
    CREATE TABLE turns (
        id           TEXT PRIMARY KEY,
        session_id   TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
        key          TEXT,
        queued_seq   INTEGER NOT NULL,
        finished_seq INTEGER,
        UNIQUE (session_id, key)
    ) STRICT, WITHOUT ROWID;
    CREATE INDEX unfinished_turns ON turns (session_id, queued_seq) WHERE finished_seq IS NULL;
    CREATE TABLE memories (
        id         INTEGER PRIMARY KEY AUTOINCREMENT,
        workspace  TEXT NOT NULL,
        kind       TEXT NOT NULL,
        text       TEXT NOT NULL,
        created_at TEXT NOT NULL
    ) STRICT;
    CREATE INDEX memories_by_workspace ON memories (workspace, kind, id);
    CREATE VIRTUAL TABLE memory_index USING fts5 (
        text, content = memories, content_rowid = id, tokenize = 'porter unicode61'
    );
    INSERT INTO memory_index (memory_index, rank) VALUES ('secure-delete', 1);
    CREATE TRIGGER memory_added AFTER INSERT ON memories BEGIN
        INSERT INTO memory_index (rowid, text) VALUES (new.id, new.text);
    END;
    CREATE TRIGGER memory_deleted AFTER DELETE ON memories BEGIN
        INSERT INTO memory_index (memory_index, rowid, text) VALUES ('delete', old.id, old.text);
    END;
    CREATE TABLE audit_checkpoint (
        only INTEGER PRIMARY KEY CHECK (only = 1),
        seq  INTEGER NOT NULL,
        json TEXT NOT NULL
    ) STRICT;
",
    "
    ALTER TABLE sessions ADD COLUMN parent_id TEXT REFERENCES sessions (id);
    CREATE INDEX children ON sessions (parent_id, number) WHERE parent_id IS NOT NULL;
",
];

/// The format that this build writes, as SQLite's `user_version`.
pub(crate) const VERSION: u32 = MIGRATIONS.len() as u32;

/// Opens the database to write, creating or migrating it as needed.
pub(crate) fn open(path: &Path) -> Result<Connection> {
    if !path.exists() {
        // SQLite gives its other files the mode of this one.
        files::open_to_append(path)?;
    }
    let has_wal = path.with_extension("db-wal").exists();
    let mut db = connect(path)?;
    // If it is refused, closing it must not move a later release's write-ahead log into it.
    db.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_wal)?;
    let found = version(&db, path)?;
    db.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    if found < VERSION {
        // Processes that switch a new file to WAL together fail at once instead of waiting.
        let _lock = files::lock(&path.with_file_name("run/migrate.lock"), LOCK_TIMEOUT)?;
        db.pragma_update(None, "journal_mode", "WAL")?;
        let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // Another process may have migrated it while this one waited.
        let applied = version(&transaction, path)? as usize;
        for migration in &MIGRATIONS[applied..] {
            transaction.execute_batch(migration)?;
        }
        transaction.pragma_update(None, "user_version", VERSION)?;
        transaction.commit()?;
    }
    db.execute_batch(
        "PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 8388608",
    )?;
    Ok(db)
}

/// A connection with no migration, as for the reader.
pub(crate) fn connect(path: &Path) -> Result<Connection> {
    let db = Connection::open(path)?;
    db.busy_timeout(LOCK_TIMEOUT)?;
    Ok(db)
}

/// The file's format, unless it is later than this build knows.
fn version(db: &Connection, path: &Path) -> Result<u32> {
    match db.pragma_query_value(None, "user_version", |row| row.get(0))? {
        found if found > VERSION => Err(StoreError::Newer { path: path.to_owned(), found }),
        found => Ok(found),
    }
}
