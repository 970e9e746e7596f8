//! A turn's child agents, as sessions of their own.

use std::sync::{Arc, Weak};

use futures_util::future::BoxFuture;
use turnhouse_agents::{Child, Children, RunningChild, SpawnError};
use turnhouse_engine::{Lineage, RunningTurn, SessionId, TurnSpec};
use turnhouse_protocol::{ChildTurn, Limits, TurnError, TurnResult, api::Approval};
use turnhouse_settings::Settings;
use turnhouse_store::Store;

use super::{
    active::{ActiveTurn, Inheritance},
    request::{TurnRequest, Work, check_prompt},
    turns::{ParentTurn, TurnOrigin, Turns},
};
use crate::error::SessionError;

/// Starts a child's turn as a client's is started. It holds [`Turns`] weakly, since that owns the
/// tools which ask for children.
pub struct ChildSessions(pub Weak<Turns>);

impl ChildSessions {
    fn turns(&self) -> Result<Arc<Turns>, TurnError> {
        Ok(self.0.upgrade().ok_or(SessionError::Stopping)?)
    }
}

impl Children for ChildSessions {
    fn start<'a>(
        &'a self,
        parent: &'a RunningTurn,
        child: Child,
        lineage: Lineage,
    ) -> BoxFuture<'a, Result<RunningChild, SpawnError>> {
        Box::pin(async { start(&self.turns()?, &parent.spec, child, lineage).await })
    }

    fn earlier<'a>(
        &'a self,
        parent: &'a SessionId,
        key: &'a str,
    ) -> BoxFuture<'a, Result<Option<TurnResult>, TurnError>> {
        Box::pin(async {
            let turns = self.turns()?;
            let turn = turns.sessions.store.child_turn_by_key(parent, key).await?;
            match turn.filter(|turn| turn.finished_seq.is_some()) {
                Some(turn) => Ok(Some(turns.result(&turn.id.into()).await?)),
                None => Ok(None),
            }
        })
    }
}

impl From<SessionError> for SpawnError {
    fn from(error: SessionError) -> Self {
        Self::Failed(error.into())
    }
}

async fn start(
    turns: &Arc<Turns>,
    parent: &TurnSpec,
    child: Child,
    lineage: Lineage,
) -> Result<RunningChild, SpawnError> {
    let Child { prompt, resume, settings: asked, output_schema, key, stage, .. } = child;
    let sessions = &turns.sessions;
    check_prompt(&prompt, sessions.config().limits().max_frame_bytes)
        .map_err(SessionError::from)?;
    let active_parent = turns.active.get(&parent.turn_id).ok_or(SessionError::TurnEnded)?;
    let Inheritance { env, root, session_approval } =
        active_parent.inheritance.get().ok_or(SessionError::TurnEnded)?;

    // A child that is resumed may change its model, and is held to what its parent has now.
    let of_turn = Settings {
        model: asked.model.clone(),
        effort: asked.effort.clone(),
        inspect_only: asked.inspect_only,
        ..Settings::default()
    };
    let settings = of_turn.overlay(parent.settings.bounds());
    let (session_id, profile) = match resume {
        Some(id) => (id.clone(), profile_of_child(&sessions.store, parent, &id).await?),
        None => {
            let profile = asked.profile.clone();
            // A profile's limit stays with its session, for when that is resumed. A stage's is only for its own turns.
            let asked = Settings { inspect_only: asked.inspect_only && stage.is_none(), ..asked };
            let id = create(&sessions.store, parent, asked, *session_approval).await?;
            sessions.open.activity().session_created(&id, Some(&parent.session_id));
            (id, profile)
        }
    };

    let mut turn = ChildTurn::default();
    turn.child_session_id = session_id.to_string();
    turn.profile = profile;
    let env = env.clone();
    // Only a new session's turn has a key, so this is never a repeat of an earlier turn.
    let request = TurnRequest {
        session_id,
        prompt,
        work: Work::Answer,
        settings,
        env,
        output_schema,
        key,
        requester: Default::default(),
    };
    let active = Arc::<ActiveTurn>::default();
    let parent = ParentTurn { lineage, root: root.clone() };
    turn.child_turn_id = turns
        .enqueue(request, TurnOrigin::Parent(parent), active.clone())
        .await?
        .accepted()
        .await?
        .into();
    let cancel = active.cancel.clone();
    Ok(RunningChild {
        turn,
        cancel,
        result: Box::pin(async move { active.result.wait().await.clone() }),
    })
}

/// Fails unless the session is a child of the parent's.
async fn profile_of_child(
    store: &Store,
    parent: &TurnSpec,
    id: &SessionId,
) -> Result<Option<String>, SpawnError> {
    match store.session(id).await.map_err(SessionError::from)? {
        Some(child) if child.parent_id.as_deref() == Some(&parent.session_id) => {
            Ok(child.settings.profile)
        }
        _ => Err(SpawnError::NotAChild),
    }
}

async fn create(
    store: &Store,
    parent: &TurnSpec,
    mut asked: Settings,
    session_approval: Approval,
) -> Result<SessionId, SessionError> {
    // The parent's limit may be the config's, which its settings do not hold.
    if let Some(Limits { max_tool_calls: Some(calls), .. }) = &mut asked.limits {
        *calls = parent.budget.max_tool_calls.min(*calls);
    }
    let mut settings = parent.settings.clone().narrow(asked);
    // A client can start turns of its own in the child's session. Those must not keep an `auto`
    // that was given for one turn of the parent's.
    if settings.approval() == Approval::Auto {
        settings.approval = Some(session_approval);
    }
    let id = SessionId::generate();
    store.create_session(&id, Some(&parent.session_id), settings.model.as_ref(), &settings).await?;
    Ok(id)
}
