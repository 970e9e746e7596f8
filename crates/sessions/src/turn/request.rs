//! What is asked of a turn, and the spec that comes of that, its session and the config.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;
use turnhouse_agents::{Agents, StagedTask, WorkflowRun, stage_models};
use turnhouse_engine::{
    Lineage, Requester, SessionId, Task, TurnId, TurnSpec, json_bytes, schema::OutputSchema,
};
use turnhouse_protocol::{
    Block, Content, ErrorCode, ModelId, TurnError,
    api::{Environment, Stages},
};
use turnhouse_settings::Settings;
use turnhouse_store::{SessionRecord, TurnState};

use crate::{config::SessionConfig, error::InvalidPrompt, undo::Rewinding};

/// Room for the event around a prompt, which has to fit in a frame too.
const ENVELOPE_BYTES: usize = 4096;
const NO_MODEL: &str = "no model is set; name one with the session, or as `model` in config.toml \
    (`model.pick` proposes one)";
const NO_SETTINGS: &str = "the session's settings are damaged, so no turn can run in it; it can \
    still be shown, exported and deleted";

pub struct TurnRequest {
    pub session_id: SessionId,
    /// For a compaction, a workflow or a rewind it is only for clients to show, and reaches no model.
    pub prompt: Content,
    pub work: Work,
    /// Laid over the session's.
    pub settings: Settings,
    pub env: Option<Environment>,
    pub output_schema: Option<OutputSchema>,
    /// A request with the key of an earlier one in the session starts nothing, and gives that turn.
    pub key: Option<String>,
    pub requester: Requester,
}

pub enum Work {
    Answer,
    Stages(Box<Stages>),
    Compact,
    Workflow(WorkflowRun),
    Rewind(Box<Rewinding>),
}

/// What the store keeps of a request, so that its turn can run after a restart. The environment is
/// left out, since it holds keys.
#[derive(Serialize, Deserialize)]
struct StoredRequest {
    model: Option<ModelId>,
    settings: Settings,
    stages: Option<Box<Stages>>,
    output_schema: Option<Map<String, Value>>,
}

/// What a turn has besides its request, once it is at the front of its session's queue.
pub(super) struct Circumstances<'a> {
    pub(super) turn_id: TurnId,
    pub(super) session: &'a SessionRecord,
    pub(super) config: &'a dyn SessionConfig,
    pub(super) agents: &'a Arc<Agents>,
    pub(super) cancel: CancellationToken,
    pub(super) parent: Option<Lineage>,
}

impl TurnRequest {
    pub fn new(session_id: SessionId, prompt: Content, work: Work) -> Self {
        let settings = Settings::default();
        Self {
            session_id,
            prompt,
            work,
            settings,
            env: None,
            output_schema: None,
            key: None,
            requester: Requester::default(),
        }
    }

    /// None for what is not run after a restart: a compaction, a workflow, a rewind, or a turn with bounds that
    /// only its client knows.
    pub(super) fn to_stored(&self) -> Option<String> {
        if self.requester.lease.is_some() || self.requester.only_models.is_some() {
            return None;
        }
        let stages = match &self.work {
            Work::Answer => None,
            Work::Stages(stages) => Some(stages.clone()),
            Work::Compact | Work::Workflow(_) | Work::Rewind(_) => return None,
        };
        let stored = StoredRequest {
            model: self.settings.model.clone(),
            settings: self.settings.clone(),
            stages,
            output_schema: self.output_schema.as_ref().map(|schema| schema.json.clone()),
        };
        serde_json::to_string(&stored).ok()
    }

    /// None unless the turn has a stored request that can be read.
    pub(super) fn from_stored(turn: &TurnState, prompt: Content) -> Option<Self> {
        let stored: StoredRequest = serde_json::from_str(turn.request.as_ref()?).ok()?;
        Some(Self {
            settings: Settings { model: stored.model, ..stored.settings },
            output_schema: stored.output_schema.map(OutputSchema::new).transpose().ok()?,
            ..Self::new(
                turn.session_id.as_str().into(),
                prompt,
                stored.stages.map_or(Work::Answer, Work::Stages),
            )
        })
    }

    /// Lays the request's settings over the session's, over the config's, and finds its models.
    pub(super) fn resolve(self, now: Circumstances<'_>) -> Result<(TurnSpec, Task), TurnError> {
        let Circumstances { turn_id, session, config, agents, cancel, parent } = now;
        // Without them the turn would have no folder, and none of the session's restrictions.
        if session.settings.cwd.is_none() {
            return Err(TurnError::new(ErrorCode::Storage, NO_SETTINGS));
        }
        let of_session = Settings { model: session.model.clone(), ..session.settings.clone() };
        let mut settings = config.defaults().overlay(of_session).overlay(self.settings);
        let model_id = settings.model.take().or_else(|| self.work.own_model());
        let model_id = model_id.ok_or_else(|| TurnError::new(ErrorCode::ModelUnknown, NO_MODEL))?;
        let env = self.env.as_ref();
        let model = |id| config.model(id, env);
        let own = model(model_id);
        let fallback_ids = settings.fallback_models.take().unwrap_or_default();
        let fallbacks =
            Vec::from_iter(fallback_ids.into_iter().map(model).filter(|it| it.id != own.id));
        // With no alias, so that a change to the config leaves its children as they were.
        settings.fallback_models = Some(fallbacks.iter().map(|it| it.id.clone()).collect());
        settings.model = Some(own.id.clone());

        let task = match self.work {
            Work::Answer => Task::Answer(self.prompt),
            Work::Compact => Task::Compact,
            Work::Workflow(run) => Task::Run(Box::new(run)),
            Work::Rewind(rewinding) => Task::Run(rewinding),
            Work::Stages(stages) => Task::Run(Box::new(StagedTask {
                agents: agents.clone(),
                request: self.prompt,
                models: stage_models(&stages).map(|id| id.map(model)).collect(),
                stages: *stages,
            })),
        };
        let spec = TurnSpec {
            session_id: self.session_id,
            turn_id,
            model: own,
            fallbacks,
            reflection: config.reflection_model().map(|id| model(id).into()),
            workspace: config.workspace(session, &settings, env)?,
            output_schema: self.output_schema,
            budget: config.budget(&settings.limits()),
            settings,
            cancel,
            requester: self.requester,
            parent,
        };
        Ok((spec, task))
    }
}

impl Work {
    /// One of its models, if every step or stage has its own and so needs none of the session.
    fn own_model(&self) -> Option<ModelId> {
        match self {
            Self::Workflow(run) => run.workflow.own_model(),
            Self::Stages(stages) => stage_models(stages).collect::<Option<Vec<_>>>()?.pop(),
            Self::Answer | Self::Compact | Self::Rewind(_) => None,
        }
    }
}

pub(super) fn check_prompt(prompt: &Content, max_frame_bytes: usize) -> Result<(), InvalidPrompt> {
    let blocks = prompt.blocks();
    if !blocks.iter().all(Block::is_plain) {
        return Err(InvalidPrompt::Block);
    }
    let has_attachment = blocks.iter().any(|block| block.as_text().is_none());
    if !has_attachment && prompt.text().trim().is_empty() {
        return Err(InvalidPrompt::Empty);
    }
    match max_frame_bytes - ENVELOPE_BYTES {
        limit if json_bytes(prompt) > limit => Err(InvalidPrompt::TooLarge(limit)),
        _ => Ok(()),
    }
}
