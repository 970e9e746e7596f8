//! Putting a request to the user: to run a call, or to widen the sandbox of one that is running.

use futures_util::future::BoxFuture;
use tokio::time::timeout;
use turnhouse_protocol::{ApprovalRequest, EventKind, api::Decision};
use turnhouse_workspace::session::{Question, Verdict};

use super::call::PendingCall;
use crate::{halt::Halt, journal::ApprovalAnswer, tool::Petitioner};

/// Who denies a request that nobody answered in time.
pub(super) const TIMEOUT: &str = "timeout";

/// Stores the request, and then its answer, however that comes. None if there is nobody to ask.
pub(super) async fn ask(
    call: &PendingCall<'_>,
    mut request: ApprovalRequest,
    covers: String,
    takes_other_answers: bool,
    withdrawn: impl Future<Output = ()>,
) -> Result<Option<ApprovalAnswer>, Halt> {
    let turn = call.turn();
    let id = uuid::Uuid::now_v7().to_string();
    request.approval_id.clone_from(&id);
    request.call_id = call.id.to_string();
    request.parent_id = call.parent_id().map(ToString::to_string);
    request.child_session_id = turn.spec.parent.is_some().then(|| turn.spec.session_id.to_string());
    let Some(answer) = turn.recorder.journal().expect_answer(&id, request.widens).await else {
        return Ok(None);
    };
    turn.recorder.record(EventKind::ApprovalRequested(request));
    turn.recorder.commit().await?;

    let _pause = call.tree.clock.pause();
    let denial = |by: &str| ApprovalAnswer { decision: Decision::Deny, by: by.into() };
    let allowed = &turn.lineage.family.allowed;
    let answered = async {
        let mut allowed = allowed.subscribe();
        tokio::select! {
            biased;
            answer = timeout(turn.spec.budget.approval_timeout, answer) => {
                answer.ok().and_then(Result::ok).unwrap_or_else(|| denial(TIMEOUT))
            }
            // "Always" to another call's request answers this one too.
            _ = allowed.wait_for(|allowed| allowed.contains(&covers)), if takes_other_answers => {
                ApprovalAnswer { decision: Decision::Allow, by: "allow_session".into() }
            }
            () = withdrawn => denial("call_ended"),
        }
    };
    let (answer, halt) = match call.guard(answered).await {
        Ok(answer) => (answer, None),
        Err(halt) if call.stop.is_cancelled() => (denial("call_ended"), Some(halt)),
        Err(halt) => (denial("turn_ended"), Some(halt)),
    };

    let covers = matches!(answer.decision, Decision::AllowSession | Decision::AllowProject)
        .then_some(covers);
    let event = EventKind::approval_answered(&id, answer.decision, &answer.by, covers.clone());
    turn.recorder.record(event);
    turn.recorder.commit().await?;
    // Only now, so that no other call acts on an answer that a crash would forget.
    allowed.send_modify(|allowed| allowed.extend(covers));
    halt.map_or(Ok(Some(answer)), Err)
}

/// No rule and no mode answers these.
impl Petitioner for PendingCall<'_> {
    fn put(&self, Question { widening, mut answer }: Question) -> BoxFuture<'_, Result<(), Halt>> {
        Box::pin(async move {
            let mut request = ApprovalRequest::default();
            widening.describe(&mut request);
            request.project =
                self.turn().workspace.project().filter(|path| path.to_str().is_some());
            let asked = ask(self, request, widening.covers(), true, answer.closed()).await;
            let (is_allowed, by) = match &asked {
                Ok(None) => return Ok(()),
                Ok(Some(answered)) => (answered.allows(), answered.by.clone()),
                Err(_) => (false, "turn_ended".into()),
            };
            let _ = answer.send(Verdict { is_allowed, by });
            asked.map(drop)
        })
    }
}
