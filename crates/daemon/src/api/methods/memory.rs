//! `memory.*`.

use std::sync::Arc;

use turnhouse_gate::audit::Deleted;
use turnhouse_protocol::api::{Memories, MemoriesDeleted, MemoryDelete, MemoryList};

use crate::{
    api::{
        caller::Caller,
        error::ApiError,
        table::{RegisterResult, Table},
    },
    daemon::Daemon,
};

const PAGE_MEMORIES: usize = 200;

pub(super) fn register(table: &mut Table) -> RegisterResult {
    table.method(list)?;
    table.method(delete)
}

async fn list(daemon: Arc<Daemon>, params: MemoryList, _: Caller) -> Result<Memories, ApiError> {
    // The folder may be gone, and its memories not.
    let workspace = params.cwd.map(|cwd| cwd.canonicalize().unwrap_or(cwd));
    let after = params.after.unwrap_or(0);
    let mut page = Memories::default();
    page.memories = daemon.store.memories(workspace.as_deref(), after, PAGE_MEMORIES).await?;
    page.next = page.memories.get(PAGE_MEMORIES - 1).map(|last| last.id);
    Ok(page)
}

async fn delete(
    daemon: Arc<Daemon>,
    params: MemoryDelete,
    caller: Caller,
) -> Result<MemoriesDeleted, ApiError> {
    let mut result = MemoriesDeleted::default();
    result.deleted = daemon.store.forget(&params.ids).await?;
    if result.deleted > 0 {
        daemon
            .gate
            .record_deletion(
                Deleted::Memories { memories: result.deleted as usize },
                &caller.name(),
            )
            .await;
    }
    Ok(result)
}
