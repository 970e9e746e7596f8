//! `audit.*`.

use std::{io, ops::ControlFlow, sync::Arc};

use turnhouse_gate::audit::{self, EVENTS, OUTCOMES, Snapshot};
use turnhouse_home::Home;
use turnhouse_index::{self as index, Filter, NoMoment, Page};
use turnhouse_protocol::api::{
    AuditCall, AuditFilter, AuditGet, AuditHosts, AuditList, AuditRecords, AuditSummary,
    AuditVerified, AuditVerify, HostsReached, Summary,
};

use crate::{
    api::{
        caller::Caller,
        error::ApiError,
        table::{RegisterResult, Table},
        validate,
    },
    daemon::Daemon,
};

const PAGE_RECORDS: usize = 1000;

pub(super) fn register(table: &mut Table) -> RegisterResult {
    table.method(list)?;
    table.method(get)?;
    table.method(summary)?;
    table.method(hosts)?;
    table.method(verify)
}

async fn list(
    daemon: Arc<Daemon>,
    asked: AuditList,
    caller: Caller,
) -> Result<AuditRecords, ApiError> {
    let mut filter = filter(asked.filter.unwrap_or_default())?;
    if asked.session_id.is_some() && filter.session.is_some() {
        return Err(ApiError::Params("give session_id or filter.session_id, and not both".into()));
    }
    filter.session = filter.session.or(asked.session_id);
    let limit = validate::limit(asked.limit, PAGE_RECORDS)?;
    let page = Page { after: asked.after, newest_first: asked.newest_first, limit };
    read(&daemon, &caller, move |home| {
        // A client that copies the log should not have to wait for an index.
        if filter == Filter::default() && !page.newest_first {
            return all_after(home, &page).map_err(ApiError::Audit);
        }
        let found = index::find_page(home, &filter, &page)?.value;
        let mut listed = AuditRecords::default();
        listed.records = found.records().map_err(ApiError::Audit)?;
        listed.next = listed.records.get(limit - 1).and_then(|last| last["seq"].as_u64());
        Ok(listed)
    })
    .await
}

async fn get(daemon: Arc<Daemon>, asked: AuditGet, caller: Caller) -> Result<AuditCall, ApiError> {
    read(&daemon, &caller, move |home| index::call(home, &asked.call_id)?.ok_or(ApiError::NoCall))
        .await
}

async fn summary(
    daemon: Arc<Daemon>,
    asked: AuditSummary,
    caller: Caller,
) -> Result<Summary, ApiError> {
    let filter = filter(asked.filter)?;
    read(&daemon, &caller, move |home| {
        Ok(index::summarise(index::tally(home, &filter)?.value, &asked.by))
    })
    .await
}

async fn hosts(
    daemon: Arc<Daemon>,
    asked: AuditHosts,
    caller: Caller,
) -> Result<HostsReached, ApiError> {
    let filter = filter(asked.filter)?;
    let mut reached = HostsReached::default();
    reached.hosts =
        read(&daemon, &caller, move |home| Ok(index::hosts(home, &filter)?.value)).await?;
    Ok(reached)
}

async fn verify(
    daemon: Arc<Daemon>,
    _: AuditVerify,
    caller: Caller,
) -> Result<AuditVerified, ApiError> {
    // It is read first, so the log is never older.
    let head = daemon.store.audit_head().await?;
    let mut verified = AuditVerified::default();
    verified.checkpointed = head.is_some();
    let check = move |home: &Home| audit::verify(&Snapshot::take(home)?, head.as_ref(), 1);
    let report = read(&daemon, &caller, move |home| check(home).map_err(ApiError::Audit)).await?;
    verified.ok = report.fault.is_none();
    verified.records = report.records;
    verified.torn_lines = report.torn.len();
    verified.fault = report.fault.map(|fault| fault.to_string());
    Ok(verified)
}

/// The first question on a long log takes seconds, so the connection's other requests go ahead.
async fn read<T: Send + 'static>(
    daemon: &Daemon,
    caller: &Caller,
    question: impl FnOnce(&Home) -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    let home = daemon.home.clone();
    let answer = async { tokio::task::spawn_blocking(move || question(&home)).await };
    caller.wait(answer).await?.map_err(|_| ApiError::Panicked)?
}

fn all_after(home: &Home, page: &Page) -> io::Result<AuditRecords> {
    let mut listed = AuditRecords::default();
    Snapshot::take(home)?.after(page.after.unwrap_or(0), |seq, line| {
        listed.records.extend(serde_json::from_slice(line).ok());
        listed.next = (listed.records.len() == page.limit).then_some(seq);
        if listed.next.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    Ok(listed)
}

fn filter(asked: AuditFilter) -> Result<Filter, ApiError> {
    let invalid = |name| move |error: NoMoment| ApiError::Params(format!("{name}: {error}"));
    for (name, given, known) in
        [("events", &asked.events, &EVENTS[..]), ("outcomes", &asked.outcomes, &OUTCOMES[..])]
    {
        if !given.iter().all(|it| known.contains(&it.as_str())) {
            return Err(ApiError::Params(format!("{name} may have only {}", known.join(", "))));
        }
    }
    if asked.project.as_ref().is_some_and(|folder| !folder.is_absolute()) {
        return Err(ApiError::Params("project must be an absolute path".into()));
    }
    Ok(Filter {
        since: asked.since.as_deref().map(index::since).transpose().map_err(invalid("since"))?,
        until: asked.until.as_deref().map(index::until).transpose().map_err(invalid("until"))?,
        session: asked.session_id,
        call: None,
        model: asked.model,
        project: asked.project.map(|folder| folder.canonicalize().unwrap_or(folder)),
        key: asked.key,
        events: asked.events,
        plugin: asked.plugin,
        host: asked.host,
        outcomes: asked.outcomes,
    })
}
