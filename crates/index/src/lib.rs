//! Answers questions about the audit log, from an index in SQLite.
//!
//! The log is the truth, and the index only says where in it to look. No turn writes to it: each question first
//! adds the lines that are new. If it is missing, damaged or of another log, it is built again.
//!
//! Start with [`find`] and [`tally`]. `update` has the tables.

mod call;
mod entry;
mod filter;
mod hosts;
mod moment;
mod page;
mod query;
mod summary;
mod tally;
mod update;

use std::{fs, io, time::Duration};

pub use call::call;
pub use filter::Filter;
pub use moment::{NoMoment, since, until};
pub use page::Page;
use rusqlite::{Connection, ErrorCode, TransactionBehavior};
use serde_json::Value;
pub use summary::summarise;
pub use tally::{Group, Tally};
use turnhouse_gate::audit::{Positions, Snapshot};
use turnhouse_home::{Home, files};
use turnhouse_protocol::api::HostReached;

/// Another command may be building it.
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Debug, thiserror::Error)]
pub enum IndexError {
    #[error("cannot read the audit log: {0}")]
    Log(#[from] io::Error),
    #[error("cannot use the audit log's index: {0}; `turnhouse audit reindex` builds it again")]
    Database(#[from] rusqlite::Error),
}

pub struct Answer<T> {
    pub value: T,
    /// How many of the log's lines are not records, and so are in no answer.
    pub unreadable: u64,
}

/// Lines that are read from the log only as they are wanted, so a slow reader holds up no other.
pub struct Found {
    log: Positions,
    positions: Vec<u64>,
}

impl Found {
    /// Oldest first, unless a page asked otherwise.
    pub fn lines(&self) -> impl Iterator<Item = io::Result<Vec<u8>>> {
        self.positions.iter().map(|position| self.log.line_at(*position))
    }

    pub fn records(&self) -> io::Result<Vec<Value>> {
        self.lines().map(|line| Ok(serde_json::from_slice(&line?)?)).collect()
    }
}

/// The records that pass the filter.
pub fn find(home: &Home, filter: &Filter) -> Result<Answer<Found>, IndexError> {
    ask(home, |index, log| Ok(Found { positions: query::positions(index, filter)?, log }))
}

/// As [`find`], but only one page of them.
pub fn find_page(home: &Home, filter: &Filter, page: &Page) -> Result<Answer<Found>, IndexError> {
    ask(home, |index, log| Ok(Found { positions: page::positions(index, filter, page)?, log }))
}

/// The hosts in the records that pass the filter, with what went to each.
pub fn hosts(home: &Home, filter: &Filter) -> Result<Answer<Vec<HostReached>>, IndexError> {
    ask(home, |index, _| Ok(hosts::reached(index, filter)?))
}

/// The provider calls that pass the filter, added up. A group may come more than once.
pub fn tally(home: &Home, filter: &Filter) -> Result<Answer<Vec<(Group, Tally)>>, IndexError> {
    ask(home, |index, log| query::tallies(index, &log, filter))
}

/// Builds the index from nothing, and gives how many records it has.
pub fn rebuild(home: &Home) -> Result<Answer<u64>, IndexError> {
    discard(home)?;
    ask(home, |index, _| Ok(index.query_one("SELECT count(*) FROM records", [], |row| row.get(0))?))
}

fn ask<T>(
    home: &Home,
    question: impl Fn(&Connection, Positions) -> Result<T, IndexError>,
) -> Result<Answer<T>, IndexError> {
    let answer = |mut connection: Connection| {
        connection.busy_timeout(PATIENCE)?;
        let index = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // Only now, so that no other command has indexed more of the log than this sees.
        let log = Positions::of(&Snapshot::take(home)?)?;
        let unreadable = update::catch_up(&index, &log)?;
        let value = question(&index, log)?;
        index.commit()?;
        Ok(Answer { value, unreadable })
    };
    let on_disk = || {
        // If this fails, so does opening it.
        let _ = files::create_folder(&home.index());
        answer(Connection::open(home.index().join("audit.db"))?)
    };
    match on_disk() {
        Err(IndexError::Database(error)) => match error.sqlite_error_code() {
            // The log matters most when the disk is in trouble, so the answer is then only slower.
            Some(ErrorCode::DiskFull | ErrorCode::ReadOnly | ErrorCode::CannotOpen) => {
                answer(Connection::open_in_memory()?)
            }
            Some(ErrorCode::DatabaseBusy) => Err(error.into()),
            _ => discard(home).map_err(IndexError::from).and_then(|()| on_disk()),
        },
        answered => answered,
    }
}

fn discard(home: &Home) -> io::Result<()> {
    match fs::remove_dir_all(home.index()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}
