//! The questions, put to an index that is up to date.

use std::collections::HashMap;

use rusqlite::{Connection, params, types::Type};
use serde_json::json;
use turnhouse_gate::audit::Positions;

use crate::{
    IndexError,
    entry::{Entry, Facet, OUTCOME},
    filter::{Filter, Lookup},
    tally::{Group, Tally},
};

/// A record has one of the facets `?1`, and a time from `?2` until `?3`.
pub(crate) const PASSES: &str =
    "facet IN (SELECT value FROM json_each(?1)) AND time >= ?2 AND time < ?3";
const OF_A_STRETCH: &str = "SELECT position FROM records INDEXED BY by_facet
    WHERE facet = ? AND time >= ? AND time < ? AND position BETWEEN ? AND ?";

pub(crate) fn facets(index: &Connection) -> rusqlite::Result<HashMap<u64, Facet>> {
    let mut select = index.prepare("SELECT * FROM facets")?;
    let rows = select.query_map([], |row| {
        let (id, event, model, project, key, plugin, host, outcome) = row.try_into()?;
        Ok((id, Facet { event, model, project, key, plugin, host, outcome }))
    });
    rows?.collect()
}

/// As SQLite holds it.
pub(crate) fn clamped(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// The facets' ids, as a JSON list for `json_each`.
pub(crate) fn ids(facets: &HashMap<u64, Facet>) -> String {
    json!(Vec::from_iter(facets.keys())).to_string()
}

/// In the log's order.
pub(crate) fn positions(index: &Connection, filter: &Filter) -> rusqlite::Result<Vec<u64>> {
    let mut facets = facets(index)?;
    facets.retain(|_, facet| filter.admits(facet));
    Ok(records(index, &facets, filter)?.into_iter().map(|(position, _)| position).collect())
}

pub(crate) fn tallies(
    index: &Connection,
    log: &Positions,
    filter: &Filter,
) -> Result<Vec<(Group, Tally)>, IndexError> {
    let mut facets = facets(index)?;
    facets.retain(|_, facet| facet.event == OUTCOME && filter.admits(facet));
    let group = |Facet { model, project, key, .. }: &Facet, day| Group {
        day: Some(day),
        model: model.clone(),
        project: project.clone(),
        key: key.clone(),
        machine: None,
    };
    let mut tallies = Vec::new();
    // The calls that no stored tally stands for.
    let mut loose = Vec::new();
    if filter.lookup().id.is_some() {
        loose = records(index, &facets, filter)?;
    } else {
        let times = filter.times();
        // In the log's order, so that sums and their currencies come out the same each time.
        let mut select = index.prepare(
            "SELECT * FROM tallies WHERE last_time >= ? AND first_time < ? ORDER BY first_position",
        )?;
        let mut rows = select.query([times.start, times.end])?;
        while let Some(row) = rows.next()? {
            let id = row.get(0)?;
            let Some(facet) = facets.get(&id) else { continue };
            let (first, last): (u64, u64) = (row.get(2)?, row.get(3)?);
            let (earliest, latest): (i64, i64) = (row.get(4)?, row.get(5)?);
            if times.contains(&earliest) && times.contains(&latest) {
                let tally = serde_json::from_str(&row.get::<_, String>(6)?);
                let damaged = |error| {
                    rusqlite::Error::FromSqlConversionFailure(6, Type::Text, Box::new(error))
                };
                tallies.push((group(facet, row.get(1)?), tally.map_err(damaged)?));
                continue;
            }
            let bounds =
                params![id, times.start.max(earliest), times.end.min(latest + 1), first, last];
            for position in
                index.prepare_cached(OF_A_STRETCH)?.query_map(bounds, |row| row.get(0))?
            {
                loose.push((position?, id));
            }
        }
    }
    for (position, id) in loose {
        let line = log.line_at(position)?;
        if let Some((entry, facet)) = Entry::parse(&line).zip(facets.get(&id)) {
            let mut tally = Tally::default();
            tally.add(&entry);
            tallies.push((group(facet, entry.day()), tally));
        }
    }
    Ok(tallies)
}

/// The position and the facet of each record that has one of `facets`, and the filter's time and session.
fn records(
    index: &Connection,
    facets: &HashMap<u64, Facet>,
    filter: &Filter,
) -> rusqlite::Result<Vec<(u64, u64)>> {
    let Lookup { indexed_by, condition, id } = filter.lookup();
    let sql =
        format!("SELECT position, facet FROM records {indexed_by} WHERE {PASSES} AND {condition}");
    let (ids, times) = (ids(facets), filter.times());
    let mut select = index.prepare(&sql)?;
    let rows = select.query_map(params![ids, times.start, times.end, id], |row| row.try_into());
    let mut records = rows?.collect::<rusqlite::Result<Vec<_>>>()?;
    records.sort_unstable();
    Ok(records)
}
