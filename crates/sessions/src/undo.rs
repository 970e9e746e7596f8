//! A session's changes to its files: listing them, and the turn that rewinds them.

use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use turnhouse_engine::{Halt, ModelCaller, Procedure, RunningTurn, SessionId, TurnId};
use turnhouse_gate::ToolScope;
use turnhouse_protocol::{
    ErrorCode, EventKind, KeptFile, Rewind, TurnError,
    api::{Environment, FileChanges, SessionRewind},
};
use turnhouse_store::{Store, StoreError};
use turnhouse_workspace::{Author, QueryError, Reported, Workspace};

use crate::{
    error::SessionError,
    sessions::Sessions,
    timeline::{Part, Timeline},
};

/// Of each list, in the event.
const MAX_STORED_PATHS: usize = 200;
const EXPIRED: &str = "undo has no copy of it from that turn: that has expired, or belongs to the session \
                       that this one was forked or restored from";

/// A rewind, as a turn's work.
pub struct Rewinding {
    store: Store,
    /// Who asks for it, for the audit log.
    by: String,
    /// Its lists are empty.
    asked: Rewind,
    outcome: Arc<OnceLock<Rewind>>,
}

impl Sessions {
    /// What one turn has changed, or all of them together.
    pub async fn changes(
        &self,
        id: &SessionId,
        turn_id: Option<String>,
        env: Option<Environment>,
    ) -> Result<FileChanges, SessionError> {
        let record = self.session(id).describe().await?;
        let timeline = Timeline::load(&self.store, id).await?;
        let turn_ids = match turn_id {
            Some(turn_id) if timeline.has(&turn_id) => vec![turn_id],
            Some(_) => return Err(SessionError::NoTurn),
            None => timeline.all(),
        };
        let env = self.environment(id, env);
        let settings = self.config().workspace(&record, &record.settings, env.as_ref());
        // With a link of its own, so that a turn which is running keeps its node to itself.
        let shell = self.shells.of(&TurnId::generate());
        let author = Author { session_id: id.to_string(), turn_id: String::new() };
        let workspace =
            Workspace::open(settings.map_err(SessionError::Workspace)?, shell.clone(), author);
        let workspace = workspace.map_err(|error| SessionError::Workspace(unavailable(error)))?;
        let listed = workspace.changes(turn_ids, true).await;
        shell.end().await;

        let Reported { mut report, unknown_turns } =
            listed.map_err(|it| SessionError::Workspace(failed(it)))?;
        report.uncovered.extend(expired(&self.store, id, &unknown_turns).await?);
        Ok(report)
    }

    /// Finds the turn that is meant. The result is for [`crate::Work::Rewind`].
    pub async fn plan_rewind(
        &self,
        asked: &SessionRewind,
        by: String,
    ) -> Result<Rewinding, SessionError> {
        let id = &asked.session_id.as_str().into();
        let session = self.session(id);
        session.describe().await?;
        if !session.active_turns().is_empty() {
            return Err(SessionError::TurnUnfinished);
        }
        let mut rewind = Rewind::default();
        // Half a redo would leave nothing to redo the other half with.
        rewind.files = asked.redo || asked.files.unwrap_or(true);
        rewind.conversation = asked.redo || asked.conversation.unwrap_or(true);
        let parts = [
            rewind.files.then_some(Part::Files),
            rewind.conversation.then_some(Part::Conversation),
        ];
        let timeline = Timeline::load(&self.store, id).await?;
        let turn_id = match &asked.turn_id {
            Some(turn_id) => {
                timeline.has(turn_id).then_some(&**turn_id).ok_or(SessionError::NoTurn)
            }
            None if asked.redo => timeline.to_redo().ok_or(SessionError::NothingToRedo),
            None => timeline
                .to_undo(&Vec::from_iter(parts.into_iter().flatten()))
                .ok_or(SessionError::NothingToUndo),
        };
        rewind.to_turn_id = turn_id?.to_owned();
        rewind.title = self.store.title_of_turn(&rewind.to_turn_id).await?;
        Ok(Rewinding { store: self.store.clone(), by, asked: rewind, outcome: Arc::default() })
    }
}

impl Rewinding {
    /// It is set once the turn has completed.
    pub fn outcome(&self) -> Arc<OnceLock<Rewind>> {
        self.outcome.clone()
    }

    /// Once files are being put back, a cancel does not stop that half way.
    async fn rewind(&self, turn: &RunningTurn) -> Result<Rewind, Halt> {
        let mut rewind = self.asked.clone();
        let session_id = &turn.spec.session_id;
        let scope = ToolScope {
            tool: "rewind".into(),
            subject: rewind.to_turn_id.clone(),
            is_read_only: false,
            was_explicit: true,
        };
        let permit = turn.permit(&turn.spec.turn_id, scope, &self.by).await?;
        if rewind.files {
            let timeline =
                Timeline::load(&self.store, session_id).await.map_err(TurnError::from)?;
            let turn_ids = timeline.turns_from(&rewind.to_turn_id).unwrap_or_default();
            let Reported { report, unknown_turns } =
                turn.workspace.rewind(permit, turn_ids).await.map_err(failed)?;
            rewind.restored = report.restored;
            rewind.removed = report.removed;
            rewind.kept = report.kept;
            rewind.notes = report.notes;
            let mut expired =
                expired(&self.store, session_id, &unknown_turns).await.map_err(TurnError::from)?;
            expired.retain(|file| rewind.kept.iter().all(|kept| kept.path != file.path));
            rewind.kept.extend(expired);
        }
        Ok(rewind)
    }
}

impl Procedure for Rewinding {
    fn run<'a>(
        &'a self,
        turn: &'a RunningTurn,
        _: &'a ModelCaller<'a>,
    ) -> BoxFuture<'a, Result<(), Halt>> {
        Box::pin(async {
            let rewound = self.rewind(turn).await;
            // One that has failed is recorded too, or the next would take it for the turn to undo.
            let mut stored = rewound.as_ref().unwrap_or(&self.asked).clone();
            stored.files &= rewound.is_ok();
            stored.conversation &= rewound.is_ok();
            stored.restored.truncate(MAX_STORED_PATHS);
            stored.removed.truncate(MAX_STORED_PATHS);
            stored.kept.truncate(MAX_STORED_PATHS);
            turn.recorder.record(EventKind::Rewound(stored));
            let _ = self.outcome.set(rewound?);
            Ok(())
        })
    }
}

/// The files that the log says these turns changed, although undo has no record of them.
async fn expired(
    store: &Store,
    id: &SessionId,
    turn_ids: &[String],
) -> Result<Vec<KeptFile>, StoreError> {
    if turn_ids.is_empty() {
        return Ok(Vec::new());
    }
    let mut changed = store.changed_files(id).await?;
    let files = turn_ids.iter().filter_map(|turn_id| changed.remove(turn_id)).flatten();
    let paths = std::collections::BTreeSet::from_iter(files.map(|file| file.path));
    Ok(paths.into_iter().map(|path| KeptFile::new(path, EXPIRED)).collect())
}

fn failed(error: QueryError) -> TurnError {
    match error {
        QueryError::Unreachable(error) => error,
        QueryError::Refused(why) => TurnError::new(ErrorCode::Storage, why),
    }
}

fn unavailable(error: std::io::Error) -> TurnError {
    let advice = turnhouse_home::files::advice(&error, "put it back");
    let message = format!("the session's folder cannot be opened: {error}; {advice}");
    TurnError::new(ErrorCode::WorkspaceUnavailable, message)
}
