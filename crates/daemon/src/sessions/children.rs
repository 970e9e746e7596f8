//! A turn's child agents, as sessions of their own.

use std::sync::Arc;

use futures_util::{FutureExt, future::BoxFuture};
use turnhouse_engine::{Child, Children, Lineage, Running, TurnSpec, Unborn};
use turnhouse_protocol::{
    ChildTurn, ErrorCode, TurnError, TurnResult,
    api::{Approval, Environment, TurnStart},
};
use turnhouse_store::{SessionRecord, Settings};
use uuid::Uuid;

use super::{
    Request, Sessions,
    journal::{TurnJournal, storage_failure},
    spec::narrowed,
};
use crate::api::{ApiError, validate};

pub(super) struct Parent {
    pub(super) sessions: Arc<Sessions>,
    pub(super) record: SessionRecord,
    pub(super) env: Option<Environment>,
    /// That of the turn which a client started, and whose approvers every descendant asks.
    pub(super) root: Arc<TurnJournal>,
}

impl Children for Parent {
    fn start<'a>(
        &'a self,
        parent: &'a TurnSpec,
        child: Child,
        lineage: Lineage,
    ) -> BoxFuture<'a, Result<Running, Unborn>> {
        self.start_child(parent, child, lineage).boxed()
    }

    fn earlier<'a>(&'a self, key: &'a str) -> BoxFuture<'a, Result<Option<TurnResult>, TurnError>> {
        let found = async move {
            let turn = self.sessions.store.child_turn_by_key(&self.record.id, key).await?;
            match turn.filter(|turn| turn.finished_seq.is_some()) {
                Some(turn) => {
                    self.sessions.result(&turn.id).await.map(Some).map_err(storage_failure)
                }
                None => Ok(None),
            }
        };
        found.boxed()
    }
}

impl Parent {
    async fn start_child(
        &self,
        parent: &TurnSpec,
        child: Child,
        lineage: Lineage,
    ) -> Result<Running, Unborn> {
        let mut start = TurnStart::new("", child.prompt.clone());
        validate::prompt(&start.prompt, self.sessions.config().daemon.max_frame_bytes.0)
            .map_err(|error| TurnError::new(ErrorCode::ContextOverflow, error))?;
        let mut turn = ChildTurn::default();
        (turn.child_session_id, turn.profile) = match &child.resume {
            Some(id) => (id.clone(), self.own_child(id).await?.settings.profile),
            None => (self.create(parent, &child).await?, child.profile.map(|profile| profile.name)),
        };
        start.session_id.clone_from(&turn.child_session_id);
        (start.model, start.effort, start.key) = (child.model, child.effort, child.key);
        // A child that is resumed may have begun under a turn that had more.
        (start.tools, start.approval) = (parent.tools.clone(), Some(parent.approval));
        start.env.clone_from(&self.env);
        let request = Request::child(start, child.output_schema, lineage, self.root.clone());
        let (turn_id, active) = self.sessions.queue_turn(request).await.map_err(unstarted)?;
        // Only a new session's turn has a key, so it is never a repeated one.
        let active = active.ok_or(Unborn::NotAChild)?;
        turn.child_turn_id = turn_id;
        Ok(Running { turn, cancel: active.cancel.clone(), result: active.result().boxed() })
    }

    async fn own_child(&self, id: &str) -> Result<SessionRecord, Unborn> {
        let record = self.sessions.store.session(id).await.map_err(TurnError::from)?;
        record
            .filter(|child| child.parent_id.as_ref() == Some(&self.record.id))
            .ok_or(Unborn::NotAChild)
    }

    async fn create(&self, parent: &TurnSpec, child: &Child) -> Result<String, TurnError> {
        let profile = child.profile.clone().unwrap_or_default();
        let model = child.model.as_ref().or(profile.model.as_ref()).unwrap_or(&parent.model.id);
        // An effort is chosen for one model, and another may not have it.
        let inherited = parent.effort.clone().filter(|_| *model == parent.model.id);
        let mut limits = self.record.settings.limits;
        limits.max_tool_calls = child.max_tool_calls.or(limits.max_tool_calls);
        // For a turn that a client starts in it: the stricter of the parent's turn and session.
        let approval = match parent.approval {
            Approval::Auto => self.record.settings.approval,
            stricter => stricter,
        };
        let settings = Settings {
            approval,
            limits,
            tools: narrowed(profile.tools(), parent.tools.as_deref()),
            system: profile.system.clone().or_else(|| parent.system.clone()),
            effort: child.effort.clone().or(profile.effort.clone()).or(inherited),
            sampling: parent.sampling,
            fallback_models: Some(parent.fallbacks.iter().map(|model| model.id.clone()).collect()),
            profile: child.profile.as_ref().map(|profile| profile.name.clone()),
            ..self.record.settings.clone()
        };
        let id = Uuid::now_v7().to_string();
        self.sessions
            .store
            .create_session(&id, Some(&self.record.id), Some(model), &settings)
            .await?;
        Ok(id)
    }
}

fn unstarted(error: ApiError) -> TurnError {
    match error {
        ApiError::Busy(_) => TurnError::new(ErrorCode::BudgetExceeded, error),
        _ => storage_failure(error),
    }
}
