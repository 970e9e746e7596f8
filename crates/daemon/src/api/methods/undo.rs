//! `session.diff` and `session.rewind`.

use std::sync::Arc;

use turnhouse_protocol::{
    ErrorCode, TurnError,
    api::{FileChanges, Rewound, SessionDiff, SessionRewind},
};
use turnhouse_sessions::{SessionError, TurnRequest, Work};

use super::turn::{accept, result};
use crate::{
    api::{
        caller::Caller,
        error::ApiError,
        table::{RegisterResult, Table},
        validate,
    },
    daemon::Daemon,
};

pub(super) fn register(table: &mut Table) -> RegisterResult {
    table.method(diff)?;
    table.method(rewind)
}

async fn diff(
    daemon: Arc<Daemon>,
    params: SessionDiff,
    caller: Caller,
) -> Result<FileChanges, ApiError> {
    let SessionDiff { session_id, turn_id, env, .. } = params;
    validate::environment(env.as_ref())?;
    // In a task of its own, so that its link to a node is closed even if the client leaves.
    let listed =
        tokio::spawn(
            async move { daemon.sessions.changes(&session_id.into(), turn_id, env).await },
        );
    Ok(caller.wait(listed).await?.map_err(|_| ApiError::Panicked)??)
}

async fn rewind(
    daemon: Arc<Daemon>,
    params: SessionRewind,
    caller: Caller,
) -> Result<Rewound, ApiError> {
    validate::environment(params.env.as_ref())?;
    if params.files == Some(false) && params.conversation == Some(false) {
        return Err(ApiError::Params(
            "with neither files nor conversation, there is nothing to rewind".into(),
        ));
    }
    if params.redo && params.turn_id.is_some() {
        return Err(ApiError::Params("give redo or turn_id, and not both".into()));
    }
    let rewinding = daemon.sessions.plan_rewind(&params, caller.name()).await?;
    let outcome = rewinding.outcome();
    let prompt = if params.redo { "/redo" } else { "/undo" };
    let mut request =
        TurnRequest::new(params.session_id.into(), prompt.into(), Work::Rewind(rewinding.into()));
    request.env = params.env;
    let turn_id = accept(&daemon, request, &caller).await?;
    let error = result(&daemon, &turn_id, &caller).await?.ending.error;

    let mut rewound = Rewound::default();
    rewound.turn_id = turn_id.into();
    rewound.rewind = outcome.get().cloned().filter(|_| error.is_none()).ok_or_else(|| {
        let canceled = || TurnError::new(ErrorCode::Interrupted, "the rewind was canceled");
        SessionError::Workspace(error.unwrap_or_else(canceled))
    })?;
    Ok(rewound)
}
