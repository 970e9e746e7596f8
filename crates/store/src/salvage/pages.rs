//! Reading rows straight from a file's pages, whatever has become of the trees that led to them.
//!
//! SQLite does the parsing. A scratch copy gets a first page with one table in it, and that table is
//! pointed at each page in turn.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::Path,
};

use rusqlite::{Connection, Row, params};
use tempfile::NamedTempFile;

use super::SCRATCH_PREFIX;
use crate::{Result, schema::wal_path};

/// SQLite's default, which the store has never changed.
const PAGE_BYTES: u64 = 4096;
/// Where the header has the number of pages. SQLite takes zeros to mean the size of the file.
const PAGE_COUNT_OFFSET: u64 = 28;

// A page's first byte says what it is. A table `WITHOUT ROWID` is stored as an index.
const TABLE_LEAF: u8 = 0x0d;
const INDEX_LEAF: u8 = 0x0a;
const INDEX_INTERIOR: u8 = 0x02;

const AS_TABLE: &str = "CREATE TABLE page (a, b, c, d, e, f, g)";
const AS_INDEX: &str = "CREATE TABLE page (a PRIMARY KEY, b, c, d, e) WITHOUT ROWID";

/// A row, whose table can be told only from the types of its columns.
pub(super) enum Found<'a, 'b> {
    /// Seven columns, and then the rowid. An `INTEGER PRIMARY KEY` column is null.
    InTable(&'a Row<'b>),
    /// Five columns.
    InIndex(&'a Row<'b>),
}

/// Visits every row that can be read, in no order, and some of them twice.
pub(super) fn scan(
    damaged: &Path,
    mut visit: impl FnMut(Found<'_, '_>) -> Result<()>,
) -> Result<()> {
    let scratch = scratch_copy(damaged)?;
    let db = Connection::open(scratch.path())?;
    db.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")?;
    for page in 2..=scratch.as_file().metadata()?.len() / PAGE_BYTES {
        let mut kind = [0];
        scratch.as_file().read_exact_at(&mut kind, (page - 1) * PAGE_BYTES)?;
        match kind {
            [TABLE_LEAF] => {
                mount(&db, AS_TABLE, page)?;
                let mut rowids = Vec::<i64>::new();
                each_row(&db, "SELECT rowid FROM page", |row| {
                    rowids.push(row.get(0)?);
                    Ok(())
                })?;
                // One by one, since a long row goes on in other pages, which may be damaged.
                for rowid in rowids {
                    let sql = format!("SELECT *, rowid FROM page WHERE rowid = {rowid}");
                    each_row(&db, &sql, |row| visit(Found::InTable(row)))?;
                }
            }
            [INDEX_LEAF | INDEX_INTERIOR] => {
                mount(&db, AS_INDEX, page)?;
                each_row(&db, "SELECT * FROM page", |row| visit(Found::InIndex(row)))?;
            }
            _ => {}
        }
    }
    Ok(())
}

fn scratch_copy(damaged: &Path) -> Result<NamedTempFile> {
    let scratch =
        NamedTempFile::with_prefix_in(SCRATCH_PREFIX, damaged.parent().unwrap_or(damaged))?;
    Connection::open(scratch.path())?.execute_batch(AS_TABLE)?;
    let mut first_page = fs::read(scratch.path())?;
    first_page.truncate(PAGE_BYTES as usize);
    copy_with_its_log(damaged, &scratch)?;
    scratch.as_file().write_all_at(&first_page, 0)?;
    scratch.as_file().write_all_at(&[0; 4], PAGE_COUNT_OFFSET)?;
    Ok(scratch)
}

/// Closing a file empties its write-ahead log only if no other process has it open. Nobody else has
/// the copy.
fn copy_with_its_log(damaged: &Path, copy: &NamedTempFile) -> Result<()> {
    // The log comes first, since another process may move it into the file meanwhile.
    if wal_path(damaged).exists() {
        fs::copy(wal_path(damaged), wal_path(copy.path()))?;
    }
    io::copy(&mut File::open(damaged)?, &mut copy.as_file())?;
    // Any read opens the log, even one that then fails on the first page.
    let _ = Connection::open(copy.path())?.execute_batch("PRAGMA user_version");
    Ok(())
}

fn mount(db: &Connection, definition: &str, page: u64) -> Result<()> {
    db.execute_batch("PRAGMA writable_schema = ON")?;
    db.execute("UPDATE sqlite_schema SET sql = ?, rootpage = ?", params![definition, page])?;
    Ok(db.execute_batch("PRAGMA writable_schema = RESET")?)
}

/// Stops at the first row that cannot be read.
fn each_row(
    db: &Connection,
    sql: &str,
    mut visit: impl FnMut(&Row<'_>) -> Result<()>,
) -> Result<()> {
    let mut query = db.prepare(sql)?;
    let mut rows = query.query([])?;
    while let Ok(Some(row)) = rows.next() {
        visit(row)?;
    }
    Ok(())
}
