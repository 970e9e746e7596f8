//! `approval.*`.

use std::sync::Arc;

use turnhouse_protocol::{
    ApprovalRequest,
    api::{ApprovalAnswer, ApprovalList, Approvals, Decision},
};
use turnhouse_sessions::Role;
use turnhouse_workspace::session::Widening;

use crate::{
    api::{
        caller::Caller,
        error::ApiError,
        table::{RegisterResult, Table},
    },
    config::{Addition, check_rule},
    daemon::Daemon,
};

const MAX_REASON_BYTES: usize = 16 * 1024;
const MAX_RULES: usize = 256;

pub(super) fn register(table: &mut Table) -> RegisterResult {
    table.method(list)?;
    table.method(answer)
}

async fn list(daemon: Arc<Daemon>, _: ApprovalList, caller: Caller) -> Result<Approvals, ApiError> {
    let mut listed = Approvals::default();
    listed.approvals = daemon.sessions.pending().await;
    listed.approvals.retain(|it| may_answer(&caller, &it.request));
    Ok(listed)
}

async fn answer(
    daemon: Arc<Daemon>,
    params: ApprovalAnswer,
    caller: Caller,
) -> Result<ApprovalAnswer, ApiError> {
    let request = daemon.sessions.request(&params.approval_id).await?;
    if !may_answer(&caller, &request) {
        return Err(ApiError::NoWidener);
    }
    if params.reason.as_ref().is_some_and(|reason| reason.len() > MAX_REASON_BYTES) {
        return Err(ApiError::Params("reason is longer than the limit of 16 KiB".into()));
    }
    let rules = rules(&params, &request)?;
    if params.decision == Decision::AllowProject {
        let no_project =
            || ApiError::Params("allow_project is only for a request that has a `project`".into());
        let addition =
            Widening::asked_by(&request).map_or(Addition::Rules(&rules), Addition::Widening);
        daemon.add_to_project(
            request.project.as_ref().ok_or_else(no_project)?,
            &addition,
            &caller.name(),
        )?;
        daemon.gate.record_edits().await;
    }
    let mut answer = turnhouse_engine::ApprovalAnswer::new(params.decision, &caller.name());
    answer.reason = params.reason.clone().filter(|reason| !reason.trim().is_empty());
    answer.rules = rules;
    answer.content = params.content.clone();
    daemon.sessions.answer(&params.approval_id, answer).await?;
    Ok(params)
}

/// A client that allows whatever it sees must gain nothing by that.
fn may_answer(caller: &Caller, request: &ApprovalRequest) -> bool {
    !request.widens || caller.role.lock().is_none_or(|role| role >= Role::Widener)
}

/// The `allow` rules that the answer adds.
fn rules(answer: &ApprovalAnswer, request: &ApprovalRequest) -> Result<Vec<String>, ApiError> {
    let rules = match (&answer.rules, answer.decision) {
        (None, Decision::AllowProject) => return Ok(request.rules.clone()),
        (None, _) => return Ok(Vec::new()),
        (Some(rules), Decision::AllowSession | Decision::AllowProject) if !request.widens => rules,
        _ => {
            let message = "rules are only for allow_session and allow_project of a tool call";
            return Err(ApiError::Params(message.into()));
        }
    };
    if rules.len() > MAX_RULES {
        return Err(ApiError::Params(format!("rules has more than the limit of {MAX_RULES}")));
    }
    let checked = rules.iter().try_for_each(|rule| check_rule(rule));
    checked.map_err(|error| ApiError::Params(format!("rules: {error}")))?;
    Ok(rules.clone())
}
