//! A turn's settings: the request's, over the session's, over the config's.

use tokio_util::sync::CancellationToken;
use turnhouse_engine::{Budget, OutputSchema, Task, TurnSpec};
use turnhouse_protocol::{
    ErrorCode, TurnError,
    api::{Approval, Environment, SessionCompact, TurnStart},
};
use turnhouse_store::SessionRecord;

use super::Sessions;
use crate::api::ApiError;

const NO_MODEL: &str = "no model is set; name one with the session, or as `model` in config.toml \
                        (`model.pick` proposes one)";

pub(crate) struct Request {
    pub(super) start: TurnStart,
    pub(super) is_compaction: bool,
    output_schema: Option<OutputSchema>,
}

impl Request {
    pub(crate) fn prompt(mut start: TurnStart) -> Result<Self, ApiError> {
        let output_schema = start.output_schema.take().map(OutputSchema::new).transpose();
        let output_schema = output_schema.map_err(|error| ApiError::Params(error.to_string()))?;
        Ok(Self { start, is_compaction: false, output_schema })
    }

    /// Its prompt is for clients to show, and reaches no model.
    pub(crate) fn compaction(params: SessionCompact) -> Self {
        let mut start = TurnStart::new(params.session_id, "/compact");
        (start.model, start.env) = (params.model, params.env);
        Self { start, is_compaction: true, output_schema: None }
    }
}

impl Sessions {
    pub(super) fn spec(
        &self,
        record: &SessionRecord,
        turn_id: &str,
        Request { start: request, is_compaction, output_schema }: Request,
        cancel: CancellationToken,
    ) -> Result<TurnSpec, TurnError> {
        let (settings, config) = (&record.settings, &self.config);
        let env: Option<Environment> = match (self.environments.get(&record.id), request.env) {
            (Some(session), Some(turn)) => Some(session.iter().chain(turn.iter()).collect()),
            (session, turn) => turn.or_else(|| session.as_deref().cloned()),
        };
        let endpoints = self.endpoints(env.as_ref());
        let model = |id| endpoints.model(id);
        let id = request.model.or_else(|| record.model.clone()).or_else(|| config.model.clone());
        let id = id.ok_or_else(|| TurnError::new(ErrorCode::ModelUnknown, NO_MODEL))?;
        let fallbacks = request.fallback_models.as_ref().or(settings.fallback_models.as_ref());
        let fallbacks = fallbacks.unwrap_or(&config.fallback_models).iter();
        let mut sampling = request.sampling.unwrap_or_default();
        sampling.temperature = sampling.temperature.or(settings.sampling.temperature);
        sampling.max_tokens = sampling.max_tokens.or(settings.sampling.max_tokens);
        let mut tools = request.tools.or_else(|| settings.tools.clone());
        if let (Some(tools), Some(allowed)) = (&mut tools, &settings.tools) {
            tools.retain(|name| allowed.contains(name));
        }
        Ok(TurnSpec {
            session_id: record.id.clone(),
            turn_id: turn_id.to_owned(),
            task: if is_compaction { Task::Compact } else { Task::Answer(request.prompt) },
            fallbacks: fallbacks.filter(|other| **other != id).cloned().map(model).collect(),
            model: model(id),
            reflection: config.tools.reflection_model.clone().map(model),
            workspace: self.workspace(record, env.as_ref().unwrap_or(&self.daemon_env))?,
            system: request.system.or_else(|| settings.system.clone()),
            sampling,
            effort: request.effort.or_else(|| settings.effort.clone()),
            output_schema,
            tools,
            approval: request
                .approval
                .filter(|_| settings.approval != Approval::ReadOnly)
                .unwrap_or(settings.approval),
            budget: Budget::new(&settings.limits, &config.limits, config.daemon.max_frame_bytes.0),
            cancel,
        })
    }

    fn workspace(
        &self,
        record: &SessionRecord,
        env: &Environment,
    ) -> Result<turnhouse_tools::Settings, TurnError> {
        let config = &self.config;
        // Without its entry it would have no restrictions, so it does not run at all.
        let configured = record.settings.workspace.as_ref().map(|name| {
            let message = || {
                format!(
                    "the session's [workspaces.{name}] is no longer in config.toml; put it back"
                )
            };
            config
                .workspaces
                .get(name)
                .ok_or_else(|| TurnError::new(ErrorCode::WorkspaceUnavailable, message()))
        });
        let configured = configured.transpose()?;
        Ok(turnhouse_tools::Settings {
            root: configured.map_or(&record.settings.cwd, |workspace| &workspace.root.0).clone(),
            private: self.home.private_paths(),
            spill: self.home.spill(&record.id),
            scratch: self.home.scratch(),
            secret_files: config.tools.secret_files.clone(),
            shell: config.shell(),
            restrictions: configured.map(|workspace| workspace.restrictions()),
            env: env.clone(),
            key_variables: config
                .providers
                .iter()
                .filter(|provider| provider.entry.is_some() || provider.needs_key)
                .filter_map(|provider| provider.variables.key.clone())
                .collect(),
        })
    }
}
