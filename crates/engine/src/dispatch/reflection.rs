//! Asking the config's `reflection_model` to correct the input of a call that failed.

use serde_json::{Value, json};
use turnhouse_home::text;
use turnhouse_protocol::{
    Content, ErrorCode, Message, Role,
    extension::{ProviderRequest, ToolOutput, ToolSpec},
};

use super::call::PendingCall;
use crate::{
    halt::Halt,
    model::{Failure, ModelCaller},
    schema,
    tool::Input,
};

const MAX_ERROR_BYTES: usize = 4096;
const REFLECT: &str = "A tool call failed. Reply with a corrected input, as one JSON object and \
    nothing else, or with null if no other input would help.";

pub(super) fn applies_to(call: &PendingCall<'_>) -> bool {
    caller_for(call).is_some()
}

/// The input that the reflection model proposes instead, if there is such a model and it does.
pub(super) async fn correct(
    call: &PendingCall<'_>,
    tool: &ToolSpec,
    failed: &ToolOutput,
) -> Result<Option<Input>, Halt> {
    let Some(caller) = caller_for(call) else { return Ok(None) };
    let input = &call.request.input;
    let question = json!({
        "tool": tool.name,
        "description": tool.description,
        "input_schema": tool.input_schema,
        "input": input,
        "error": text::abridged(&failed.content.text(), MAX_ERROR_BYTES, |_| "…".into()),
    });
    let mut request = ProviderRequest::default();
    request.system_prompt = Some(REFLECT.to_owned());
    request.messages.push(Message::new(Role::User, question.to_string()).into());

    let answer = match caller.ask_aside_once(&request, &[]).await {
        Ok(answer) => answer,
        Err(Failure { halt: Halt::Failed(error), .. })
            if error.code != ErrorCode::BudgetExceeded =>
        {
            caller.notice(format!("going on without the reflection model: {error}"));
            call.turn().stop.check()?;
            return Ok(None);
        }
        Err(failure) => return Err(failure.halt),
    };
    let proposal = Content::from(answer.reply.content.clone()).text();
    caller.discard(answer)?;
    Ok(match schema::json_in(&proposal) {
        Some(Value::Object(proposed)) if proposed != *input => Some(proposed),
        _ => None,
    })
}

/// A nested call is not corrected: it is the calling program that has to hear of a failure.
fn caller_for<'a>(call: &PendingCall<'a>) -> Option<&'a ModelCaller<'a>> {
    call.services().reflection.as_ref().filter(|_| call.parent.is_none())
}
