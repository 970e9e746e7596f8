//! A server's question, as the host is asked it.

use serde_json::{Value, json};
use turnhouse_sdk::{Progress, protocol::extension::AskUser};

/// Puts the params of an `elicitation/create` to the user of a running call, and gives its result.
pub(crate) async fn ask(params: &Value, call: &Progress) -> Value {
    let mut question = AskUser::default();
    question.message = params["message"].as_str().unwrap_or_default().to_owned();
    question.schema = params["requestedSchema"].as_object().cloned();
    question.url = params["url"].as_str().map(Into::into);
    json!(
        call.request(&question)
            .await
            .inspect_err(|error| eprintln!("its question was not asked: {error}"))
            .unwrap_or_default()
    )
}
