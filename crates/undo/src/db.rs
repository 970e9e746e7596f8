//! `undo.db`: its tables, and the one connection to it.

use std::{
    ffi::OsString,
    fs,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use rusqlite::{Connection, ErrorCode, Params, Row, TransactionBehavior};
use turnhouse_home::{Durability, files};

use crate::{Result, UndoError, place::Image};

/// How long to wait for another process.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// Paths are bytes, and times are in seconds since 1970. A blob goes when the last row that names it does.
const SCHEMA: &str = "
    CREATE TABLE blobs (digest BLOB NOT NULL UNIQUE, bytes BLOB NOT NULL) STRICT;

    CREATE TABLE turns (
        id TEXT PRIMARY KEY, session_id TEXT NOT NULL, at INTEGER NOT NULL, has_expired INTEGER NOT NULL
    ) STRICT;
    CREATE TABLE notes (
        turn_id TEXT NOT NULL REFERENCES turns ON DELETE CASCADE, text TEXT NOT NULL, UNIQUE (turn_id, text)
    ) STRICT;
    CREATE TABLE changes (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        turn_id TEXT NOT NULL REFERENCES turns ON DELETE CASCADE, path BLOB NOT NULL, gap INTEGER,
        old_mode INTEGER NOT NULL, old_user INTEGER NOT NULL, old_group INTEGER NOT NULL, old_digest BLOB,
        new_mode INTEGER NOT NULL, new_user INTEGER NOT NULL, new_group INTEGER NOT NULL, new_digest BLOB
    ) STRICT;
    CREATE INDEX changes_by_turn ON changes (turn_id);
    CREATE INDEX changes_by_path ON changes (path);
    CREATE INDEX changes_by_old ON changes (old_digest);
    CREATE INDEX changes_by_new ON changes (new_digest);

    CREATE TABLE trees (
        id INTEGER PRIMARY KEY AUTOINCREMENT, root BLOB UNIQUE,
        version INTEGER NOT NULL, rules BLOB, at INTEGER NOT NULL
    ) STRICT;
    CREATE TABLE tree_users (
        tree_id INTEGER NOT NULL REFERENCES trees ON DELETE CASCADE, session_id TEXT NOT NULL,
        UNIQUE (tree_id, session_id)
    ) STRICT;
    CREATE TABLE entries (
        tree_id INTEGER NOT NULL REFERENCES trees ON DELETE CASCADE, path BLOB NOT NULL,
        gap INTEGER, stamp INTEGER, size INTEGER NOT NULL,
        mode INTEGER NOT NULL, owner INTEGER NOT NULL, owner_group INTEGER NOT NULL, digest BLOB,
        inode INTEGER NOT NULL,
        PRIMARY KEY (tree_id, path)
    ) STRICT, WITHOUT ROWID;
    CREATE INDEX entries_by_digest ON entries (digest);
    CREATE TABLE watches (
        tree_id INTEGER NOT NULL REFERENCES trees ON DELETE CASCADE, marker TEXT NOT NULL,
        turn_id TEXT NOT NULL REFERENCES turns ON DELETE CASCADE, last_change INTEGER NOT NULL
    ) STRICT;

    CREATE TABLE seen (
        session_id TEXT NOT NULL, path BLOB NOT NULL, digest BLOB, at INTEGER NOT NULL,
        PRIMARY KEY (session_id, path)
    ) STRICT, WITHOUT ROWID;

    CREATE VIEW unused_blobs AS SELECT digest FROM blobs
        WHERE NOT EXISTS (SELECT 1 FROM entries WHERE entries.digest = blobs.digest)
          AND NOT EXISTS (SELECT 1 FROM changes WHERE old_digest = blobs.digest)
          AND NOT EXISTS (SELECT 1 FROM changes WHERE new_digest = blobs.digest);
    CREATE TRIGGER change_deleted AFTER DELETE ON changes BEGIN
        DELETE FROM blobs WHERE digest IN
            (SELECT digest FROM unused_blobs WHERE digest IN (old.old_digest, old.new_digest));
    END;
    CREATE TRIGGER entry_deleted AFTER DELETE ON entries BEGIN
        DELETE FROM blobs WHERE digest IN (SELECT digest FROM unused_blobs WHERE digest = old.digest);
    END;
    CREATE TRIGGER entry_changed AFTER UPDATE ON entries WHEN old.digest IS NOT new.digest BEGIN
        DELETE FROM blobs WHERE digest IN (SELECT digest FROM unused_blobs WHERE digest = old.digest);
    END;
    PRAGMA user_version = 1;
";

/// Each use should be short, since all sessions wait for it.
pub(crate) struct Database {
    path: PathBuf,
    connection: Mutex<Option<Connection>>,
}

impl Database {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { path, connection: Mutex::default() }
    }

    pub(crate) fn exists(&self) -> bool {
        self.path.exists()
    }

    /// Runs `work` in one transaction.
    pub(crate) fn write<T>(
        &self,
        durability: Durability,
        work: impl FnOnce(&Connection) -> Result<T>,
    ) -> Result<T> {
        self.with(|db| {
            let level = if durability == Durability::Synced { "FULL" } else { "NORMAL" };
            db.pragma_update(None, "synchronous", level)?;
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let done = work(&transaction)?;
            transaction.commit()?;
            Ok(done)
        })
    }

    /// A damaged file is removed, so that the next use begins a new one.
    pub(crate) fn with<T>(&self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let mut connection = self.connection.lock();
        let done = match &mut *connection {
            Some(db) => work(db),
            None => self.open().and_then(|db| work(connection.insert(db))),
        };
        if let Err(UndoError::Database(error)) = &done
            && let Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) =
                error.sqlite_error_code()
        {
            *connection = None;
            for end in ["db", "db-wal", "db-shm"] {
                let _ = fs::remove_file(self.path.with_extension(end));
            }
        }
        MutexGuard::unlock_fair(connection);
        done
    }

    fn open(&self) -> Result<Connection> {
        // Processes that switch a new file to WAL together fail at once instead of waiting.
        let _lock = files::lock(&self.path.with_extension("lock"), PATIENCE)?;
        // SQLite gives its other files the mode of this one.
        if !self.exists() {
            files::open_to_append(&self.path)?;
        }
        let db = Connection::open(&self.path)?;
        db.busy_timeout(PATIENCE)?;
        db.set_prepared_statement_cache_capacity(32);
        if db.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))? == 0 {
            db.execute_batch(&format!(
                "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; BEGIN; {SCHEMA} COMMIT"
            ))?;
        }
        db.execute_batch(
            "PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 0",
        )?;
        Ok(db)
    }
}

/// Gives how many rows it changed.
pub(crate) fn run(db: &Connection, sql: &str, params: impl Params) -> Result<usize> {
    Ok(db.prepare_cached(sql)?.execute(params)?)
}

pub(crate) fn rows<T>(
    db: &Connection,
    sql: &str,
    params: impl Params,
    read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
) -> Result<Vec<T>> {
    Ok(db.prepare_cached(sql)?.query_map(params, read)?.collect::<rusqlite::Result<_>>()?)
}

/// The same transaction has to add a row that names it.
pub(crate) fn put_blob(db: &Connection, image: &Image) -> Result<()> {
    if let Some(digest) = &image.state.digest {
        run(db, "INSERT OR IGNORE INTO blobs VALUES (?, ?)", (digest, &image.bytes))?;
    }
    Ok(())
}

pub(crate) fn key(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

pub(crate) fn path_at(row: &Row<'_>, column: usize) -> rusqlite::Result<PathBuf> {
    Ok(OsString::from_vec(row.get(column)?).into())
}
