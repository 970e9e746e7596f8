//! Which hosts each plugin and project has reached.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rusqlite::{Connection, params};
use turnhouse_protocol::api::HostReached;

use crate::{
    entry::{Facet, OUTCOME},
    filter::{Filter, Lookup},
    query::{self, PASSES},
};

/// What a facet's records add to their host's row.
enum Counts {
    Calls,
    Connections,
    Traffic,
    Refusals,
}

/// By host, then plugin, then project.
pub(crate) fn reached(index: &Connection, filter: &Filter) -> rusqlite::Result<Vec<HostReached>> {
    let mut facets = query::facets(index)?;
    facets.retain(|_, it| it.host.is_some() && counts(it).is_some() && filter.admits(it));
    let Lookup { indexed_by, condition, id } = filter.lookup();
    let mut select = index.prepare(&format!(
        "SELECT facet, count(*), total(sent), total(received), max(time) FROM records {indexed_by}
         WHERE {PASSES} AND {condition} GROUP BY facet"
    ))?;
    let times = filter.times();
    let mut rows = select.query(params![query::ids(&facets), times.start, times.end, id])?;
    let mut hosts = BTreeMap::<_, HostReached>::new();
    while let Some(row) = rows.next()? {
        let (id, count, sent, received, time): (u64, u64, f64, f64, i64) = row.try_into()?;
        let Some(facet) = facets.get(&id) else { continue };
        let host = hosts.entry((&facet.host, &facet.plugin, &facet.project)).or_insert_with(|| {
            let mut host = HostReached::default();
            host.host = facet.host.clone().unwrap_or_default();
            host.plugin.clone_from(&facet.plugin);
            host.project.clone_from(&facet.project);
            host
        });
        let add = |bytes: &mut u64, more: f64| *bytes = bytes.saturating_add(more as u64);
        match counts(facet) {
            Some(Counts::Calls) => {
                host.calls += count;
                add(&mut host.request_bytes, sent);
            }
            Some(Counts::Connections) => host.connections += count,
            Some(Counts::Traffic) => {
                add(&mut host.sent_bytes, sent);
                add(&mut host.received_bytes, received);
            }
            Some(Counts::Refusals) => host.refusals += count,
            None => {}
        }
        // These have one length, so their order as text is that of their times.
        let at = format!("{:.6}", Timestamp::from_microsecond(time).unwrap_or_default());
        if at > host.last_at {
            host.last_at = at;
        }
    }
    Ok(hosts.into_values().collect())
}

fn counts(facet: &Facet) -> Option<Counts> {
    match (facet.event.as_str(), facet.outcome.as_deref()) {
        ("provider_intent" | "provider_listing", _) => Some(Counts::Calls),
        (OUTCOME, Some("blocked")) | ("egress", Some("deny")) => Some(Counts::Refusals),
        ("egress", _) => Some(Counts::Connections),
        ("egress_closed", _) => Some(Counts::Traffic),
        _ => None,
    }
}
