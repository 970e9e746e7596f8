//! One page of the records that pass a filter, at a cost that does not grow with their number.

use std::ops::Range;

use rusqlite::{Connection, OptionalExtension, params};

use crate::{
    filter::{Filter, Lookup},
    query::{self, PASSES, clamped},
};

/// Up to so many are fetched by their facets and sorted. If more pass, a walk along the log soon meets a page of them.
const FEW: i64 = 20_000;

pub struct Page {
    /// The `seq` of the last record on the page before.
    pub after: Option<u64>,
    pub newest_first: bool,
    pub limit: usize,
}

pub(crate) fn positions(
    index: &Connection,
    filter: &Filter,
    page: &Page,
) -> rusqlite::Result<Vec<u64>> {
    let mut facets = query::facets(index)?;
    facets.retain(|_, facet| filter.admits(facet));
    let (ids, times) = (query::ids(&facets), filter.times());
    let are_few = || {
        let sql = format!(
            "SELECT count(*) < ?4 FROM (SELECT 1 FROM records INDEXED BY by_facet WHERE {PASSES} LIMIT ?4)"
        );
        index.query_one(&sql, params![ids, times.start, times.end, FEW], |row| row.get(0))
    };
    let Lookup { indexed_by, condition, id } = filter.lookup();
    let indexed_by = if id.is_some() || are_few()? { indexed_by } else { "NOT INDEXED" };
    let order = if page.newest_first { "DESC" } else { "ASC" };
    let mut select = index.prepare(&format!(
        "SELECT position FROM records {indexed_by} WHERE {PASSES} AND {condition} AND position >= ?5 AND position < ?6
         ORDER BY position {order} LIMIT ?7"
    ))?;
    let Range { start, end } = match page.after.map(clamped) {
        None => 0..i64::MAX,
        Some(seq) if page.newest_first => 0..position_of(index, seq)?,
        Some(seq) => position_of(index, seq.saturating_add(1))?..i64::MAX,
    };
    let bounds = params![ids, times.start, times.end, id, start, end, page.limit];
    select.query_map(bounds, |row| row.get(0))?.collect()
}

/// A position that has the records below `seq` before it, and no others. Both count up, so it is found by halving,
/// which spares the table an index.
fn position_of(index: &Connection, seq: i64) -> rusqlite::Result<i64> {
    let mut first_from =
        index.prepare("SELECT seq FROM records WHERE position >= ? ORDER BY position LIMIT 1")?;
    let (mut low, mut high) = (0, i64::MAX);
    while low < high {
        let middle = low.midpoint(high);
        match first_from.query_one([middle], |row| row.get::<_, i64>(0)).optional()? {
            Some(found) if found < seq => low = middle + 1,
            _ => high = middle,
        }
    }
    Ok(low)
}
