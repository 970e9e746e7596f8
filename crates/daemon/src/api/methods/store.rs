//! `store.repair`.

use std::sync::Arc;

use turnhouse_protocol::api::{StoreRepair, StoreRepaired};

use crate::{
    api::{
        caller::Caller,
        error::ApiError,
        table::{RegisterResult, Table},
    },
    daemon::Daemon,
};

pub(super) fn register(table: &mut Table) -> RegisterResult {
    table.method(repair)
}

async fn repair(daemon: Arc<Daemon>, _: StoreRepair, _: Caller) -> Result<StoreRepaired, ApiError> {
    let mut repaired = StoreRepaired::default();
    repaired.damage = daemon.store.repair().await?;
    Ok(repaired)
}
