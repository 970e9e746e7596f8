//! The tables, their migrations, and opening the database.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use rusqlite::{
    Connection, Params, Row, TransactionBehavior,
    config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, types::ValueRef,
};
use turnhouse_home::{Home, Ownership, files};

use crate::{Opener, Result, StoreError};

/// A file that cannot shrink is rewritten at the start, unless it holds more than this.
const MAX_REWRITE_BYTES: u64 = 256 * 1024 * 1024;
/// How long to wait for another process to finish with the database.
pub(crate) const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

/// Each takes the format one version further. A released one is never edited.
///
/// `salvage` tells a row's table by the types of its columns, so it has to know each new table.
pub(crate) const MIGRATIONS: [&str; 3] = [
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
    "
    CREATE TABLE IF NOT EXISTS audit_mirror (last_seq INTEGER PRIMARY KEY, lines TEXT NOT NULL) STRICT;
    CREATE TABLE IF NOT EXISTS event_parts (
        seq        INTEGER NOT NULL,
        part       INTEGER NOT NULL,
        session_id TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
        text       TEXT NOT NULL,
        PRIMARY KEY (session_id, seq, part)
    ) STRICT;
    -- Those that are being deleted, or that a fork is still filling.
    CREATE TABLE IF NOT EXISTS hidden_sessions (id TEXT PRIMARY KEY) STRICT;
    CREATE TABLE IF NOT EXISTS turn_requests (
        turn_id TEXT PRIMARY KEY REFERENCES turns (id) ON DELETE CASCADE,
        json    TEXT NOT NULL
    ) STRICT, WITHOUT ROWID;
    -- What rebuilds have set aside, until `doctor --repair` has told the user.
    CREATE TABLE IF NOT EXISTS damage (found_at TEXT NOT NULL, finding TEXT NOT NULL) STRICT;
    CREATE INDEX IF NOT EXISTS rewinds ON events (session_id) WHERE substr(json, 1, 18) = '{\"type\":\"rewound\",';
",
];

/// The format that this build writes, as SQLite's `user_version`.
pub(crate) const VERSION: u32 = MIGRATIONS.len() as u32;

/// Opens the database to write, creating or migrating it as needed.
pub(crate) fn open(home: &Home, opener: Opener) -> Result<Connection> {
    let path = &home.sessions_db();
    let length = |file: &Path| file.metadata().ok().map(|meta| meta.len());
    let was_emptied = length(path) == Some(0) && length(&home.audit_log()) > Some(0);
    // SQLite gives its other files the mode of this one.
    if !path.exists() {
        files::open_to_append(path)?;
    }
    let has_wal = wal_path(path).exists();
    let mut db = connect(path)?;
    let found = version(&db, path);
    if let Err(StoreError::Newer { .. }) = found {
        // Closing it must not move a later release's write-ahead log into it.
        db.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_wal)?;
    }
    // A copy that SQLite's own tools made is not in WAL mode.
    let journal_mode: String = found
        .clone()
        .and_then(|_| Ok(db.pragma_query_value(None, "journal_mode", |row| row.get(0))?))?;
    let found = found?;
    if opener == Opener::Visitor && (1..VERSION).contains(&found) && Ownership::is_taken(home) {
        return Err(StoreError::InUseByOlder);
    }
    if found < VERSION || journal_mode != "wal" {
        // Processes that switch a new file to WAL together fail at once instead of waiting.
        let _lock = files::lock(&home.lock_file("migrate"), LOCK_TIMEOUT)?;
        migrate(&mut db, path)?;
        db.pragma_update(None, "journal_mode", "WAL")?;
    }
    if was_emptied {
        let finding = "sessions.db was found empty in a home that has been used; restore a backup";
        run(&db, "INSERT INTO damage VALUES (?, ?)", [&files::stamp(), finding])?;
    }
    // The writer syncs each commit that needs it.
    db.execute_batch(
        "PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;
         PRAGMA journal_size_limit = 8388608",
    )?;
    db.set_prepared_statement_cache_capacity(32);
    // This is also the first read in WAL mode, which creates the write-ahead log.
    if is_small(&db)?
        && opener == Opener::Owner
        && let Err(error) = make_shrinkable(&db)
    {
        tracing::warn!(%error, "cannot rewrite the session store so that it can shrink");
    }
    Ok(db)
}

/// `path` names the file in an error.
pub(crate) fn migrate(db: &mut Connection, path: &Path) -> Result<()> {
    // It takes effect only in a new file.
    db.pragma_update(None, "auto_vacuum", "INCREMENTAL")?;
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // Another process may have migrated it while this one waited.
    let applied = version(&transaction, path)? as usize;
    for migration in &MIGRATIONS[applied..] {
        transaction.execute_batch(migration)?;
    }
    transaction.pragma_update(None, "user_version", VERSION)?;
    Ok(transaction.commit()?)
}

/// Whether the file can give free pages back. Those of formats 1 and 2 cannot.
pub(crate) fn can_shrink(db: &Connection) -> Result<bool> {
    Ok(db.pragma_query_value(None, "auto_vacuum", |row| row.get(0))?)
}

/// Rewrites the whole file, if it cannot shrink.
pub(crate) fn make_shrinkable(db: &Connection) -> Result<()> {
    if !can_shrink(db)? {
        db.execute_batch(
            "PRAGMA auto_vacuum = INCREMENTAL; VACUUM; PRAGMA wal_checkpoint(TRUNCATE)",
        )?;
    }
    Ok(())
}

pub(crate) fn is_small(db: &Connection) -> Result<bool> {
    Ok(used_bytes(db)? <= MAX_REWRITE_BYTES)
}

pub(crate) fn used_bytes(db: &Connection) -> Result<u64> {
    let sql = "SELECT (page_count - freelist_count) * page_size
               FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    Ok(db.query_row(sql, [], |row| row.get(0))?)
}

pub(crate) fn wal_path(database: &Path) -> PathBuf {
    let mut name = database.as_os_str().to_owned();
    name.push("-wal");
    name.into()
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

pub(crate) fn run(db: &Connection, sql: &str, params: impl Params) -> Result<()> {
    db.prepare_cached(sql)?.execute(params)?;
    Ok(())
}

/// A column's text, also if a byte of it is damaged. Empty if it holds none.
pub(crate) fn text(row: &Row<'_>, column: usize) -> rusqlite::Result<String> {
    Ok(match row.get_ref(column)? {
        ValueRef::Text(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        _ => String::new(),
    })
}

/// A client's cursor, as SQLite's integers can hold it.
pub(crate) fn clamped(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
