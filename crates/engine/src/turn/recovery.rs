//! What follows a failed call: a pause and another try, a smaller request, or a fallback model.
//! Every attempt goes through the gate.

use std::sync::Arc;

use turnhouse_host::Answer;
use turnhouse_protocol::{ErrorCode, EventKind, Retry, extension::ErrorKind};

use crate::{
    context::{Context, Repairs},
    halt::Halt,
    model::{Backoff, Failure, ModelCaller},
    running::RunningTurn,
    tool::ToolSet,
};

const MAX_SHRINKS: u32 = 4;

/// What has been tried for one reply from one model.
#[derive(Default)]
struct Tried {
    backoff: Backoff,
    shrinks: u32,
    repairs: Repairs,
}

/// Gets the next reply, with as many attempts as are of use.
pub(super) async fn ask(
    turn: &RunningTurn,
    caller: &mut ModelCaller<'_>,
    context: &mut Context<'_>,
    additions: &[String],
) -> Result<(Answer, Arc<ToolSet>), Halt> {
    let mut tried = Tried::default();
    let mut attempt = 1;
    loop {
        let failure = match context.ask(caller, additions).await {
            Ok(answered) => return Ok(answered),
            Err(failure) => failure,
        };
        let Some(error) = failure.provider_fault() else { return Err(failure.halt) };
        attempt += 1;
        let mut retry = Retry::new(attempt, caller.model().id.clone(), error.clone());

        if let Some(pause) = tried.backoff.pause_after(&failure, turn.spec.budget.max_retries) {
            retry.delay_ms = pause;
        } else if failure.is(ErrorKind::StaleThinking) && context.history().has_thinking() {
            retry.drops_thinking = true;
        } else if !Box::pin(change_request(caller, context, &failure, error.code, &mut tried))
            .await?
        {
            if !caller.fall_back() {
                return Err(failure.halt);
            }
            context.forget_model();
            tried = Tried::default();
            retry.model = caller.model().id.clone();
        }

        let pause = retry.delay_ms;
        context.record([EventKind::Retrying(retry)]);
        caller.pause(pause).await?;
    }
}

/// Gives whether the next request will differ in a way that may get it accepted.
async fn change_request(
    caller: &ModelCaller<'_>,
    context: &mut Context<'_>,
    failure: &Failure,
    code: ErrorCode,
    tried: &mut Tried,
) -> Result<bool, Halt> {
    if failure.is(ErrorKind::InvalidRequest) {
        return context.repair(caller, failure, &mut tried.repairs).await;
    }
    if code != ErrorCode::ContextOverflow {
        return Ok(false);
    }
    // This comes first because it lasts only for the turn, where a compaction is for good.
    if context.send_pdfs_as_text(caller).await {
        return Ok(true);
    }
    tried.shrinks += 1;
    Ok(tried.shrinks <= MAX_SHRINKS && context.shrink(caller).await?)
}
