//! The one way to start a child agent.

use std::sync::atomic::Ordering;

use arc_swap::ArcSwap;
use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_engine::{Halt, Lineage};
use turnhouse_protocol::{ChildEnding, ChildTurn, EventKind, TurnResult, TurnStatus};

use crate::child::{Child, Children, Origin, RunningChild, SpawnError};

/// `[agents]` in the config.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AgentLimits {
    max_depth: usize,
    /// In one turn of a client's, with all of their descendants.
    max_children: usize,
}

impl Default for AgentLimits {
    fn default() -> Self {
        Self { max_depth: 3, max_children: 64 }
    }
}

/// Runs child agents for every turn. It holds them to the limits on depth and number, records
/// each one's start and end in its parent's log, and lets none outlive its parent.
pub struct Agents {
    children: Box<dyn Children>,
    limits: ArcSwap<AgentLimits>,
}

impl Agents {
    pub fn new(children: impl Children + 'static, limits: AgentLimits) -> Self {
        Self { children: Box::new(children), limits: ArcSwap::from_pointee(limits) }
    }

    pub fn set_limits(&self, limits: AgentLimits) {
        self.limits.store(limits.into());
    }

    /// The most steps that a workflow could run, since each is a child.
    pub fn max_steps(&self) -> usize {
        self.limits.load().max_children
    }

    /// Returns when the child has ended, even if that is because it had to be canceled. The outer
    /// error stops the parent; the inner one says why this child did not start.
    pub async fn run_child(
        &self,
        origin: Origin<'_>,
        child: Child,
    ) -> Result<Result<TurnResult, SpawnError>, Halt> {
        let parent = origin.turn;
        parent.stop.check_part(origin.stop)?;
        // The child acts on what its parent has been asked, so that is stored first.
        parent.recorder.commit().await?;
        let step = child.step.clone();
        let RunningChild { mut turn, cancel, mut result } = match self.start(origin, child).await {
            Ok(running) => running,
            Err(error) => return Ok(Err(error)),
        };
        turn.call_id = origin.call_id.map(ToString::to_string);
        turn.step = step;

        let _cancel_if_dropped = cancel.drop_guard_ref();
        let awaited = async {
            parent.recorder.record(EventKind::ChildStarted(turn.clone()));
            parent.recorder.commit().await?;
            parent.stop.guard_part(origin.stop, &mut result).await
        };
        let (result, halt) = match awaited.await {
            Ok(result) => (result, None),
            Err(halt) => {
                // The child sees the daemon stop for itself, and ends as interrupted.
                if !parent.stop.is_interrupted() {
                    cancel.cancel();
                }
                (result.await, Some(halt))
            }
        };
        let ending = ChildEnding::new(turn, &result.ending);
        parent.recorder.record(EventKind::ChildFinished(ending));
        halt.map_or(Ok(Ok(result)), Err)
    }

    /// The result of an earlier child with the same key, if that completed. The parent's log
    /// records that it was kept.
    pub(crate) async fn keep_earlier(
        &self,
        origin: Origin<'_>,
        child: &Child,
    ) -> Result<Option<TurnResult>, Halt> {
        let Some(key) = &child.key else { return Ok(None) };
        let earlier = self.children.earlier(&origin.turn.spec.session_id, key).await?;
        let Some(result) = earlier.filter(|it| it.ending.status == TurnStatus::Completed) else {
            return Ok(None);
        };
        let mut turn = ChildTurn::default();
        turn.child_session_id = result.session_id.clone();
        turn.child_turn_id = result.turn_id.clone();
        turn.call_id = origin.call_id.map(ToString::to_string);
        turn.step = child.step.clone();
        origin.turn.recorder.record(EventKind::ChildFinished(ChildEnding::kept(turn)));
        Ok(Some(result))
    }

    async fn start(&self, origin: Origin<'_>, child: Child) -> Result<RunningChild, SpawnError> {
        let Lineage { family, depth, stage, .. } = &origin.turn.lineage;
        let AgentLimits { max_depth, max_children } = **self.limits.load();
        // A stage is the turn's own work, and not an agent that a model chose to start.
        let counts = child.stage.is_none();
        if counts && *depth >= max_depth {
            return Err(SpawnError::Limit("max_depth", max_depth));
        }
        if counts && family.descendants.fetch_add(1, Ordering::Relaxed) >= max_children {
            return Err(SpawnError::Limit("max_children", max_children));
        }
        let lineage = Lineage {
            family: family.clone(),
            depth: depth + usize::from(counts),
            parent_call_id: origin.call_id.cloned(),
            held: origin.held.to_vec(),
            trace: origin.trace.clone(),
            stage: child.stage.or(*stage),
        };
        self.children.start(origin.turn, child, lineage).await
    }
}
