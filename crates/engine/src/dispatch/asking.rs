//! A call's requests to the user: to run, or to widen its sandbox while it is running.

use std::collections::HashSet;

use futures_util::future::BoxFuture;
use turnhouse_protocol::ApprovalRequest;
use turnhouse_workspace::session::{Question, Verdict};

use super::call::PendingCall;
use crate::{asking::Asking, halt::Halt, journal::ApprovalAnswer, tool::Petitioner};

/// As [`Asking::ask`]. Tool time stands still meanwhile.
pub(super) async fn ask(
    call: &PendingCall<'_>,
    mut request: ApprovalRequest,
    covers: String,
    is_allowed: &(dyn Fn(&HashSet<String>) -> bool + Sync),
    withdrawn: impl Future<Output = ()>,
) -> Result<Option<ApprovalAnswer>, Halt> {
    request.call_id = call.id.to_string();
    request.parent_id = call.parent_id().map(ToString::to_string);
    let _pause = call.tree.clock.pause();
    let asking = Asking { turn: call.turn(), part: &call.stop, covers: Some(covers), is_allowed };
    asking.ask(request, withdrawn).await
}

/// No rule and no mode answers these.
impl Petitioner for PendingCall<'_> {
    fn put(&self, Question { widening, mut answer }: Question) -> BoxFuture<'_, Result<(), Halt>> {
        Box::pin(async move {
            let mut request = ApprovalRequest::default();
            widening.describe(&mut request);
            request.project = self.turn().project();
            let covers = widening.covers();
            let is_allowed = |allowed: &HashSet<String>| allowed.contains(&covers);
            let asked = ask(self, request, covers.clone(), &is_allowed, answer.closed()).await;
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
