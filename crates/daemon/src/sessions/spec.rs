//! A turn's settings: the request's, over the session's, over the config's.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use turnhouse_engine::{Lineage, OutputSchema, Task, TurnSpec, Workflow, WorkflowRun};
use turnhouse_protocol::{
    ErrorCode, ModelId, TurnError,
    api::{Approval, Environment, SessionCompact, Stages, TurnStart, WorkflowStart},
};
use turnhouse_store::SessionRecord;
use turnhouse_tools::remote::Remote;

use super::{Sessions, children::Parent, journal::TurnJournal};
use crate::{api::ApiError, config::Provider, endpoints::overlaid};

const NO_MODEL: &str = "no model is set; name one with the session, or as `model` in config.toml \
                        (`model.pick` proposes one)";

pub(crate) struct Request {
    /// Unless the work is an answer, its prompt is for clients to show, and reaches no model.
    pub(crate) start: TurnStart,
    work: Work,
    output_schema: Option<OutputSchema>,
    parent: Option<(Lineage, Arc<TurnJournal>)>,
}

enum Work {
    Answer,
    Compact,
    Workflow(WorkflowRun),
}

impl Request {
    pub(crate) fn prompt(mut start: TurnStart) -> Result<Self, ApiError> {
        let output_schema = start.output_schema.take().map(OutputSchema::new).transpose();
        let output_schema = output_schema.map_err(|error| ApiError::Params(error.to_string()))?;
        Ok(Self { output_schema, ..Self::new(start, Work::Answer) })
    }

    pub(crate) fn compaction(params: SessionCompact) -> Self {
        let mut start = TurnStart::new(params.session_id, "/compact");
        (start.model, start.env) = (params.model, params.env);
        Self::new(start, Work::Compact)
    }

    pub(crate) fn workflow(params: WorkflowStart, workflow: Workflow) -> Self {
        let WorkflowStart { session_id, name, input, resume, model, approval, env, .. } = params;
        let shown = input.as_ref().map(|input| format!(" {input}")).unwrap_or_default();
        let mut start = TurnStart::new(session_id, format!("/workflow {name}{shown}"));
        (start.model, start.approval, start.env) = (model, approval, env);
        Self::new(start, Work::Workflow(WorkflowRun { workflow, input, resume }))
    }

    pub(super) fn child(
        start: TurnStart,
        output_schema: Option<OutputSchema>,
        lineage: Lineage,
        root: Arc<TurnJournal>,
    ) -> Self {
        Self { start, work: Work::Answer, output_schema, parent: Some((lineage, root)) }
    }

    pub(super) fn can_be_steered(&self) -> bool {
        matches!(self.work, Work::Answer) && self.start.stages.is_none()
    }

    pub(super) fn root(&self) -> Option<Arc<TurnJournal>> {
        self.parent.as_ref().map(|(_, root)| root.clone())
    }

    fn new(start: TurnStart, work: Work) -> Self {
        Self { start, work, output_schema: None, parent: None }
    }
}

/// The wanted tools that are allowed. None is all of them.
pub(super) fn narrowed(
    wanted: Option<Vec<String>>,
    allowed: Option<&[String]>,
) -> Option<Vec<String>> {
    let Some(allowed) = allowed else { return wanted };
    let mut tools = wanted.unwrap_or_else(|| allowed.to_vec());
    tools.retain(|name| allowed.contains(name));
    Some(tools)
}

/// One of a task's models, if every stage has its own and so needs none of the session.
fn own_model(stages: &Stages) -> Option<ModelId> {
    stage_models(stages).collect::<Option<Vec<_>>>()?.pop()
}

fn stage_models(stages: &Stages) -> impl Iterator<Item = Option<ModelId>> {
    let all = [&stages.plan, &stages.work, &stages.review].into_iter().chain(&stages.finalize);
    all.map(|stage| stage.model.clone())
}

impl Sessions {
    pub(super) fn spec(
        self: &Arc<Self>,
        record: &SessionRecord,
        journal: &TurnJournal,
        Request { start: request, work, output_schema, parent }: Request,
        cancel: CancellationToken,
    ) -> Result<TurnSpec, TurnError> {
        let (settings, config) = (&record.settings, &self.config());
        let env: Option<Environment> = match (self.environments.get(&record.id), request.env) {
            (Some(session), Some(turn)) => Some(overlaid(config, &session, &turn)),
            (session, turn) => turn.or_else(|| session.as_deref().cloned()),
        };
        let endpoints = self.endpoints(env.as_ref());
        let model = |id| endpoints.model(id);
        let id = request.model.or_else(|| record.model.clone()).or_else(|| config.model.clone());
        let id = match &work {
            Work::Workflow(run) => id.or_else(|| run.workflow.own_model()),
            _ => id.or_else(|| own_model(request.stages.as_ref()?)),
        };
        let id = id.ok_or_else(|| TurnError::new(ErrorCode::ModelUnknown, NO_MODEL))?;
        let fallbacks = request.fallback_models.as_ref().or(settings.fallback_models.as_ref());
        let fallbacks = fallbacks.unwrap_or(&config.fallback_models).iter();
        let mut sampling = request.sampling.unwrap_or_default();
        sampling.temperature = sampling.temperature.or(settings.sampling.temperature);
        sampling.max_tokens = sampling.max_tokens.or(settings.sampling.max_tokens);
        Ok(TurnSpec {
            session_id: record.id.clone(),
            turn_id: journal.turn_id.clone(),
            task: match work {
                Work::Answer => match request.stages {
                    Some(stages) => {
                        let models = stage_models(&stages).flatten().map(model).collect();
                        Task::Staged(request.prompt, stages.into(), models)
                    }
                    None => Task::Answer(request.prompt),
                },
                Work::Compact => Task::Compact,
                Work::Workflow(run) => Task::Workflow(run),
            },
            fallbacks: fallbacks.filter(|other| **other != id).cloned().map(model).collect(),
            model: model(id),
            reflection: config.tools.reflection_model.clone().map(model),
            workspace: self.workspace(record, env.as_ref().unwrap_or(&self.daemon_env))?,
            system: request.system.or_else(|| settings.system.clone()),
            sampling,
            effort: request.effort.or_else(|| settings.effort.clone()),
            output_schema,
            tools: narrowed(request.tools, settings.tools.as_deref()),
            approval: request
                .approval
                .filter(|_| settings.approval != Approval::ReadOnly)
                .unwrap_or(settings.approval),
            budget: config.budget(&settings.limits),
            cancel,
            profile: settings.profile.clone(),
            lineage: parent.map(|(lineage, _)| lineage),
            children: Box::new(Parent {
                sessions: self.clone(),
                record: record.clone(),
                env,
                root: journal.root.clone().unwrap_or_else(|| journal.clone().into()),
            }),
        })
    }

    pub(super) fn remote(&self, record: &SessionRecord) -> Option<Remote> {
        let name = record.settings.workspace.as_ref()?;
        self.config().workspace(name)?.remote(name)
    }

    fn workspace(
        &self,
        record: &SessionRecord,
        env: &Environment,
    ) -> Result<turnhouse_tools::Settings, TurnError> {
        let config = self.config();
        // Without its entry it would have no restrictions, so it does not run at all.
        let configured = record.settings.workspace.as_ref().map(|name| {
            let message = || {
                format!(
                    "the session's [workspaces.{name}] is no longer in config.toml; put it back"
                )
            };
            config
                .workspace(name)
                .ok_or_else(|| TurnError::new(ErrorCode::WorkspaceUnavailable, message()))
        });
        let configured = configured.transpose()?;
        let remote = self.remote(record);
        // A node knows its own.
        let (private, key_files) = match remote {
            Some(_) => Default::default(),
            None => (self.home.private_paths(), config.key_files()),
        };
        Ok(turnhouse_tools::Settings {
            root: configured.map_or(&record.settings.cwd, |workspace| &workspace.root.path).clone(),
            private,
            spill: self.home.spill(&record.id),
            scratch: self.home.scratch(),
            secret_files: config.tools.secret_files.clone(),
            shell: config.shell(remote.is_some()),
            remote,
            locks: None,
            key_files,
            restrictions: configured.map(|workspace| workspace.restrictions()),
            env: env.clone(),
            key_variables: config
                .providers
                .iter()
                .filter(|provider| provider.entry.is_some() || provider.needs_key)
                .flat_map(Provider::secret_variables)
                .collect(),
        })
    }
}
