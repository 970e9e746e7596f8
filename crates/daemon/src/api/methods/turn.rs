//! The methods that start, wait for and act on turns, including workflows and compactions.

use std::sync::Arc;

use turnhouse_engine::{Lease, Requester, TurnId, schema::OutputSchema};
use turnhouse_protocol::{
    TurnResult,
    api::{
        SessionCompact, TurnCancel, TurnRef, TurnRenew, TurnRun, TurnStart, TurnSteer, TurnWait,
        WorkflowRun, WorkflowStart,
    },
};
use turnhouse_sessions::{TurnRequest, Work};
use turnhouse_settings::Settings;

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
    table.method(start)?;
    table.method(run)?;
    table.method(wait)?;
    table.method(cancel)?;
    table.method(renew)?;
    table.method(steer)?;
    table.method(compact)?;
    table.method(start_workflow)?;
    table.method(run_workflow)
}

async fn start(
    daemon: Arc<Daemon>,
    params: TurnStart,
    caller: Caller,
) -> Result<TurnRef, ApiError> {
    Ok(TurnRef::new(accept(&daemon, prompt_request(&daemon, params, &caller)?, &caller).await?))
}

async fn run(
    daemon: Arc<Daemon>,
    TurnRun(params): TurnRun,
    caller: Caller,
) -> Result<TurnResult, ApiError> {
    let turn_id = accept(&daemon, prompt_request(&daemon, params, &caller)?, &caller).await?;
    result(&daemon, &turn_id, &caller).await
}

async fn wait(
    daemon: Arc<Daemon>,
    params: TurnWait,
    caller: Caller,
) -> Result<TurnResult, ApiError> {
    result(&daemon, &params.turn_id.into(), &caller).await
}

async fn cancel(daemon: Arc<Daemon>, params: TurnCancel, _: Caller) -> Result<TurnRef, ApiError> {
    daemon.turns.cancel(&params.turn_id.as_str().into()).await?;
    Ok(TurnRef::new(params.turn_id))
}

async fn renew(daemon: Arc<Daemon>, params: TurnRenew, _: Caller) -> Result<TurnRef, ApiError> {
    daemon.turns.renew(&params.turn_id.as_str().into(), params.lease_until_ms)?;
    Ok(TurnRef::new(params.turn_id))
}

async fn steer(daemon: Arc<Daemon>, params: TurnSteer, _: Caller) -> Result<TurnRef, ApiError> {
    daemon.turns.steer(params.turn_id.as_str().into(), params.prompt).await?;
    Ok(TurnRef::new(params.turn_id))
}

async fn compact(
    daemon: Arc<Daemon>,
    params: SessionCompact,
    caller: Caller,
) -> Result<TurnResult, ApiError> {
    validate::environment(params.env.as_ref())?;
    let mut request = TurnRequest::new(params.session_id.into(), "/compact".into(), Work::Compact);
    request.settings.model = params.model;
    request.env = params.env;
    let turn_id = accept(&daemon, request, &caller).await?;
    result(&daemon, &turn_id, &caller).await
}

async fn start_workflow(
    daemon: Arc<Daemon>,
    params: WorkflowStart,
    caller: Caller,
) -> Result<TurnRef, ApiError> {
    Ok(TurnRef::new(accept(&daemon, workflow_request(&daemon, params).await?, &caller).await?))
}

async fn run_workflow(
    daemon: Arc<Daemon>,
    WorkflowRun(params): WorkflowRun,
    caller: Caller,
) -> Result<TurnResult, ApiError> {
    let turn_id = accept(&daemon, workflow_request(&daemon, params).await?, &caller).await?;
    result(&daemon, &turn_id, &caller).await
}

/// Starts a turn, and gives its id once it is on disk.
pub(super) async fn accept(
    daemon: &Daemon,
    mut request: TurnRequest,
    caller: &Caller,
) -> Result<TurnId, ApiError> {
    if request.requester.client.is_none() {
        request.requester = caller.requester(None, request.env.as_ref());
    }
    let queued = Box::pin(daemon.turns.start(request)).await?;
    Ok(caller.overlap(queued.accepted()).await?)
}

/// The result may be large, so it is fetched only after the wait.
pub(super) async fn result(
    daemon: &Daemon,
    turn_id: &TurnId,
    caller: &Caller,
) -> Result<TurnResult, ApiError> {
    caller.wait(daemon.turns.ended(turn_id)).await?;
    Ok(daemon.turns.result(turn_id).await?)
}

fn prompt_request(
    daemon: &Daemon,
    params: TurnStart,
    caller: &Caller,
) -> Result<TurnRequest, ApiError> {
    validate::turn(&params, &daemon.config())?;
    if params.plan && params.stages.is_some() {
        return Err(ApiError::Params(
            "with stages, set their confirm_plan in place of plan".into(),
        ));
    }
    let output_schema = params.output_schema.map(OutputSchema::new).transpose();
    let settings = Settings {
        model: params.model,
        system: params.system.map(Into::into),
        append_system: params.append_system,
        plan: params.plan,
        sampling: params.sampling.unwrap_or_default(),
        effort: params.effort,
        fallback_models: params.fallback_models,
        tools: params.tools,
        approval: params.approval,
        allow_hosts: validate::hosts(&params.allow_hosts)?,
        add_dirs: validate::added_folders(&params.add_dirs, &daemon.home)?,
        mcp_servers: params.mcp_servers.into_iter().collect(),
        // A client cannot set these for one turn.
        cwd: None,
        repository: None,
        workspace: None,
        inspect_only: false,
        limits: None,
        client_tools: None,
        profile: None,
        approval_was_changed: false,
        metadata: None,
    };
    Ok(TurnRequest {
        session_id: params.session_id.into(),
        prompt: params.prompt,
        work: params.stages.map_or(Work::Answer, |stages| Work::Stages(stages.into())),
        settings,
        requester: Requester {
            only_models: params.only_models.map(validate::model_patterns).transpose()?,
            lease: params.lease_until_ms.map(Lease::new),
            ..caller.requester(params.traceparent.as_deref(), params.env.as_ref())
        },
        env: params.env,
        output_schema: output_schema.map_err(|error| ApiError::Params(error.to_string()))?,
        key: params.key,
    })
}

async fn workflow_request(daemon: &Daemon, params: WorkflowStart) -> Result<TurnRequest, ApiError> {
    let WorkflowStart { session_id, name, input, resume, model, approval, env, .. } = params;
    let services = daemon.turns.tools().services();
    // Its steps may name an extension's profiles.
    daemon.host.texts(turnhouse_host::Scope::NONE).await;
    let workflow = services.library.workflow(&name, services.agents.max_steps())?;
    validate::environment(env.as_ref())?;
    let prompt = match &input {
        Some(input) => format!("/workflow {name} {input}"),
        None => format!("/workflow {name}"),
    };
    let run =
        turnhouse_agents::WorkflowRun { agents: services.agents.clone(), workflow, input, resume };
    let mut request = TurnRequest::new(session_id.into(), prompt.into(), Work::Workflow(run));
    request.settings.model = model;
    request.settings.approval = approval;
    request.env = env;
    Ok(request)
}
