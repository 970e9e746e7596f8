//! A turn's calls of tools and requests for approval, while the application's functions work on them.

use std::collections::HashMap;

use tokio::task::{AbortHandle, JoinSet};
use turnhouse_protocol::{
    Event, EventKind,
    api::{ApprovalAnswer, Decision, ToolResult},
};

use super::{
    Agent,
    tool::{Boxed, Output},
};
use crate::{Client, Error, NOT_FOUND};

const REFUSED: &str = "The tool ran, but its result cannot be passed on";

/// Runs a function once for each request, however often that is sent. Dropping it stops them all.
#[derive(Default)]
pub(super) struct Requests {
    tasks: JoinSet<Answer>,
    /// By the id of the call or the approval, with what is to be answered if the function panics.
    begun: HashMap<String, (AbortHandle, Answer)>,
    /// Those that the daemon is not yet known to have.
    unsent: Vec<Answer>,
}

#[derive(Clone)]
enum Answer {
    Tool(ToolResult),
    Approval(ApprovalAnswer),
}

impl Requests {
    /// Begins or stops whatever the event calls for.
    pub(super) fn follow(&mut self, event: &Event, agent: &Agent) {
        match &event.kind {
            EventKind::ToolRequested { call_id, name, input, .. }
                if !self.begun.contains_key(call_id) =>
            {
                let blank = ToolResult::new(&event.session_id, call_id, "");
                let answer = move |Output { text, is_error }| {
                    let mut result = blank.clone();
                    result.content = text.into();
                    result.is_error = is_error;
                    Answer::Tool(result)
                };
                let run: Boxed<Output> = match agent.tools.iter().find(|it| it.spec.name == *name) {
                    Some(tool) => (tool.run)(input.clone()),
                    None => {
                        Box::pin(async { Output::error("the application has no such tool now") })
                    }
                };
                let fallback = answer(Output::error("the tool panicked"));
                let task = self.tasks.spawn(async move { answer(run.await) });
                self.begun.insert(call_id.clone(), (task, fallback));
            }
            EventKind::ApprovalRequested(request)
                if !self.begun.contains_key(&request.approval_id) =>
            {
                let Some(approver) = &agent.approver else { return };
                let id = request.approval_id.clone();
                let answer = move |decision| Answer::Approval(ApprovalAnswer::new(&id, decision));
                let (decided, fallback) = (approver(request.clone()), answer(Decision::Deny));
                let task = self.tasks.spawn(async move { answer(decided.await) });
                self.begun.insert(request.approval_id.clone(), (task, fallback));
            }
            EventKind::ToolFinished { call_id: id, .. }
            | EventKind::ApprovalAnswered { approval_id: id, .. } => {
                self.begun.remove(id).into_iter().for_each(|(task, _)| task.abort());
            }
            _ => {}
        }
    }

    /// Waits until a function has an answer to send. Cancel safe.
    pub(super) async fn answered(&mut self) {
        match self.tasks.join_next().await {
            Some(Ok(answer)) => self.unsent.push(answer),
            Some(Err(ended)) => {
                let panicked = self.begun.values().find(|(task, _)| task.id() == ended.id());
                self.unsent.extend(panicked.map(|(_, fallback)| fallback.clone()));
            }
            None => std::future::pending().await,
        }
    }

    /// An answer stays here until the daemon has taken it, or has no use for it any more.
    pub(super) async fn send(&mut self, client: &Client) -> Result<(), Error> {
        while let Some(answer) = self.unsent.last() {
            let sent = match answer {
                Answer::Tool(result) => client.call(result).await.map(drop),
                Answer::Approval(answer) => client.call(answer).await.map(drop),
            };
            match (sent, self.unsent.pop()) {
                (Ok(()) | Err(Error::Refused { code: NOT_FOUND, .. }), _) => {}
                // Such as one that is too large. The model is told that instead.
                (Err(Error::Refused { message, .. }), Some(Answer::Tool(mut result)))
                    if !result.content.text().starts_with(REFUSED) =>
                {
                    result.content = format!("{REFUSED}: {message}").into();
                    result.is_error = true;
                    self.unsent.push(Answer::Tool(result));
                    if client.is_closed() {
                        return Err(Error::Disconnected);
                    }
                }
                (Err(refusal @ Error::Refused { .. }), _) => return Err(refusal),
                (Err(error), answer) => {
                    self.unsent.extend(answer);
                    return Err(error);
                }
            }
        }
        Ok(())
    }
}
