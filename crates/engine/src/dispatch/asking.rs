//! A call's requests to the user: to run, and while it is running, to widen its sandbox or to answer a question.

use std::collections::HashSet;

use futures_util::future::BoxFuture;
use turnhouse_protocol::{
    ApprovalRequest,
    extension::{AskUser, UserAction, UserAnswer},
};
use turnhouse_workspace::session::{Question, Verdict};

use super::call::PendingCall;
use crate::{
    asking::{Asking, TIMEOUT},
    halt::Halt,
    journal::ApprovalAnswer,
    schema,
    tool::Petitioner,
};

/// As [`Asking::ask`]. Tool time stands still meanwhile.
pub(super) async fn ask(
    call: &PendingCall<'_>,
    mut request: ApprovalRequest,
    covers: Option<String>,
    is_allowed: &(dyn Fn(&HashSet<String>) -> bool + Sync),
    withdrawn: impl Future<Output = ()>,
) -> Result<Option<ApprovalAnswer>, Halt> {
    request.call_id = call.id.to_string();
    request.parent_id = call.parent_id().map(ToString::to_string);
    let _pause = call.tree.clock.pause();
    let asking = Asking { turn: call.turn(), part: &call.stop, covers, is_allowed };
    asking.ask(request, withdrawn).await
}

/// No rule and no mode answers these.
impl Petitioner for PendingCall<'_> {
    fn ask<'a>(
        &'a self,
        question: AskUser,
        withdrawn: BoxFuture<'a, ()>,
    ) -> BoxFuture<'a, Result<UserAnswer, Halt>> {
        Box::pin(async move {
            let mut request = ApprovalRequest::default();
            request.name.clone_from(&self.request.name);
            request.question = Some(question.clone());
            let mut outcome = UserAnswer::default();
            let Some(answer) = ask(self, request, None, &|_| false, withdrawn).await? else {
                return Ok(outcome);
            };
            if !answer.allows() {
                outcome.action =
                    if answer.by == TIMEOUT { UserAction::Cancel } else { UserAction::Decline };
                return Ok(outcome);
            }
            // A client that knows nothing of questions allows this as it would a call, with no content.
            let content = question.schema.as_ref().map(|_| answer.content.unwrap_or_default());
            let fits = |(form, content): (_, &serde_json::Map<_, _>)| {
                schema::compile(form).is_ok_and(|form| form.is_valid(&content.clone().into()))
            };
            if question.schema.as_ref().zip(content.as_ref()).is_none_or(fits) {
                outcome.action = UserAction::Accept;
                outcome.content = content;
            }
            Ok(outcome)
        })
    }

    fn ask_to_widen(
        &self,
        Question { widening, mut answer }: Question,
    ) -> BoxFuture<'_, Result<(), Halt>> {
        Box::pin(async move {
            let mut request = ApprovalRequest::default();
            widening.describe(&mut request);
            request.project = self.turn().project();
            let covers = widening.covers();
            let is_allowed = |allowed: &HashSet<String>| allowed.contains(&covers);
            let asked =
                ask(self, request, Some(covers.clone()), &is_allowed, answer.closed()).await;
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
