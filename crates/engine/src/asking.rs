//! Putting a request to the user, and waiting for the answer.

use std::collections::HashSet;

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use turnhouse_protocol::{ApprovalRequest, EventKind, api::Decision};

use crate::{halt::Halt, journal::ApprovalAnswer, running::RunningTurn};

/// Who denies a request that nobody answered in time.
pub(crate) const TIMEOUT: &str = "timeout";
/// Begins each rule among what a session has allowed. No tool's name has a space, so nothing else can.
pub(crate) const RULE: &str = "allow ";

type IsAllowed<'a> = dyn Fn(&HashSet<String>) -> bool + Sync + 'a;

pub(crate) struct Asking<'a> {
    pub(crate) turn: &'a RunningTurn,
    /// Withdraws the request, while the turn goes on.
    pub(crate) part: &'a CancellationToken,
    /// What an answer of "always" allows.
    pub(crate) covers: Option<String>,
    /// Whether "always" to another request has answered this one too.
    pub(crate) is_allowed: &'a IsAllowed<'a>,
}

impl Asking<'_> {
    /// Stores the request, and then its answer, however that comes. None if there is nobody to ask.
    pub(crate) async fn ask(
        self,
        mut request: ApprovalRequest,
        withdrawn: impl Future<Output = ()>,
    ) -> Result<Option<ApprovalAnswer>, Halt> {
        let Self { turn, part, covers, is_allowed } = self;
        let id = uuid::Uuid::now_v7().to_string();
        request.approval_id.clone_from(&id);
        request.child_session_id =
            turn.spec.parent.is_some().then(|| turn.spec.session_id.to_string());
        let Some(answer) = turn.recorder.journal().expect_answer(&id, request.widens).await else {
            return Ok(None);
        };
        turn.recorder.record(EventKind::ApprovalRequested(request));
        turn.recorder.commit().await?;

        let denial = |by: &str| ApprovalAnswer::new(Decision::Deny, by);
        let allowed = &turn.lineage.family.allowed;
        let answered = async {
            let mut allowed = allowed.subscribe();
            tokio::select! {
                biased;
                answer = timeout(turn.spec.budget.approval_timeout, answer) => {
                    answer.ok().and_then(Result::ok).unwrap_or_else(|| denial(TIMEOUT))
                }
                _ = allowed.wait_for(is_allowed) => ApprovalAnswer::new(Decision::Allow, "allow_session"),
                () = withdrawn => denial("call_ended"),
            }
        };
        let (answer, halt) = match turn.stop.guard_part(part, answered).await {
            Ok(answer) => (answer, None),
            Err(halt) if part.is_cancelled() => (denial("call_ended"), Some(halt)),
            Err(halt) => (denial("turn_ended"), Some(halt)),
        };

        let ApprovalAnswer { decision, by, reason, rules, .. } = &answer;
        let covers =
            covers.filter(|_| matches!(decision, Decision::AllowSession | Decision::AllowProject));
        let rules = if covers.is_some() { rules.clone() } else { Vec::new() };
        let event = EventKind::approval_answered(&id, *decision, by, covers.clone());
        turn.recorder.record(event.explained(rules.clone(), reason.clone()));
        turn.recorder.commit().await?;
        // Only now, so that no other call acts on an answer that a crash would forget.
        allowed.send_modify(|allowed| allowed.extend(allowances(covers, rules)));
        halt.map_or(Ok(Some(answer)), Err)
    }
}

/// What an answer adds to what the session has allowed.
pub(crate) fn allowances(
    covers: Option<String>,
    rules: Vec<String>,
) -> impl Iterator<Item = String> {
    covers.into_iter().chain(rules.into_iter().map(|rule| format!("{RULE}{rule}")))
}

/// Asks about something that is no tool call, such as a plan. None if there is nobody to ask.
pub async fn ask_user(
    turn: &RunningTurn,
    request: ApprovalRequest,
) -> Result<Option<ApprovalAnswer>, Halt> {
    let asking =
        Asking { turn, part: &CancellationToken::new(), covers: None, is_allowed: &|_| false };
    asking.ask(request, std::future::pending()).await
}
