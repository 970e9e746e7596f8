//! A turn's settings: the request's, over the session's, over the config's.

use tokio_util::sync::CancellationToken;
use turnhouse_engine::{Budget, Model, TurnSpec};
use turnhouse_protocol::{
    ErrorCode, ModelId, TurnError,
    api::{Approval, Environment, TurnStart},
};
use turnhouse_store::SessionRecord;

use super::Sessions;

const NO_MODEL: &str = "no model is set; name one with -m, or as `model` in config.toml \
                        (`turnhouse models` lists them, and script:mock:default needs no set-up)";

impl Sessions {
    pub(super) fn spec(
        &self,
        record: &SessionRecord,
        turn_id: &str,
        request: TurnStart,
        cancel: CancellationToken,
    ) -> Result<TurnSpec, TurnError> {
        let (settings, config) = (&record.settings, &self.config);
        let env: Option<Environment> = match (self.environments.get(&record.id), request.env) {
            (Some(session), Some(turn)) => Some(session.iter().chain(turn.iter()).collect()),
            (session, turn) => turn.or_else(|| session.as_deref().cloned()),
        };
        let endpoints = self.endpoints(env.as_ref());
        let model = |id: ModelId| Model {
            endpoint: endpoints.resolve(id.plugin(), id.provider()),
            price: config.prices.get(&id).copied(),
            id,
        };
        let id = request.model.or_else(|| record.model.clone()).or_else(|| config.model.clone());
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
            prompt: request.prompt,
            model: id
                .map(model)
                .ok_or_else(|| TurnError::new(ErrorCode::ModelUnknown, NO_MODEL))?,
            reflection: config.tools.reflection_model.clone().map(model),
            workspace: self.workspace(record, env.as_ref().unwrap_or(&self.daemon_env))?,
            system: request.system.or_else(|| settings.system.clone()),
            sampling,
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
                .values()
                .filter_map(|provider| Some(provider.api_key_env.as_ref()?.0.clone()))
                .collect(),
        })
    }
}
