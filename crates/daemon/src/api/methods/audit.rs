//! `audit.list`.

use std::{io, ops::ControlFlow, sync::Arc};

use serde_json::Value;
use turnhouse_gate::audit::Snapshot;
use turnhouse_home::Home;
use turnhouse_protocol::api::{AuditList, AuditRecords};

use crate::{
    api::{
        caller::Caller,
        error::ApiError,
        table::{RegisterResult, Table},
    },
    daemon::Daemon,
};

const PAGE_RECORDS: usize = 1000;

pub(super) fn register(table: &mut Table) -> RegisterResult {
    table.method(list)
}

async fn list(daemon: Arc<Daemon>, asked: AuditList, _: Caller) -> Result<AuditRecords, ApiError> {
    let read = tokio::task::spawn_blocking(move || page(&daemon.home, &asked));
    read.await.map_err(|_| ApiError::Panicked)?.map_err(ApiError::Audit)
}

fn page(home: &Home, asked: &AuditList) -> io::Result<AuditRecords> {
    let mut page = AuditRecords::default();
    Snapshot::take(home)?.after(asked.after.unwrap_or(0), |seq, line| {
        let Ok(record) = serde_json::from_slice::<Value>(line) else {
            return ControlFlow::Continue(());
        };
        if asked.session_id.as_ref().is_none_or(|id| record["session_id"] == **id) {
            page.records.push(record);
        }
        page.next = (page.records.len() == PAGE_RECORDS).then_some(seq);
        if page.next.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    Ok(page)
}
