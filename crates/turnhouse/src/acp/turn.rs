//! One prompt, from its start to its stop reason.

use std::{future::pending, path::PathBuf};

use agent_client_protocol_schema::v1::{PromptResponse, StopReason};
use tokio_util::sync::CancellationToken;
use turnhouse_client::{Client, Subscription};
use turnhouse_protocol::{
    Content, Ending, ErrorCode, EventKind, Role, TurnStatus,
    api::{SessionSubscribe, TurnCancel, TurnStart},
};

use super::{editor::Editor, error::Error, permission::Questions, updates::Updates};
use crate::{cli::TurnOptions, commands::run, failure::Failure};

pub(super) struct Turn {
    pub(super) editor: Editor,
    pub(super) cwd: PathBuf,
    pub(super) prompt: Content,
    pub(super) options: TurnOptions,
    pub(super) notes: Vec<String>,
    pub(super) cancel: CancellationToken,
}

impl Turn {
    pub(super) async fn run(self, client: &Client) -> Result<PromptResponse, Error> {
        let Self { editor, cwd, prompt, options, notes, cancel } = self;
        let mut updates = Updates::new(cwd.clone());
        for note in notes {
            editor.show([updates.note(&note)]).await;
        }
        let (start, last_seq) = run::prepare(client, options, TurnStart::new("", prompt)).await?;
        let mut subscribe = SessionSubscribe::new(&start.session_id, last_seq);
        subscribe.approver = true;
        let events = client.subscribe(&subscribe).await?;
        if cancel.is_cancelled() {
            return Ok(PromptResponse::new(StopReason::Cancelled));
        }
        let turn_id = client.call(&start).await?.turn_id;

        let mut questions = Questions::new(client, &editor, cwd);
        // Beside the following, so that an editor which reads nothing can still cancel.
        let pass_cancel_on = async {
            cancel.cancelled().await;
            client.call(&TurnCancel::new(&turn_id)).await?;
            pending().await
        };
        let ended = tokio::select! {
            biased;
            failed = pass_cancel_on => failed,
            ended = follow(events, &turn_id, &editor, &mut updates, &mut questions) => ended,
        };
        questions.withdraw_all().await;
        if cancel.is_cancelled() {
            return Ok(PromptResponse::new(StopReason::Cancelled));
        }
        let (ending, last_reason) = ended?;
        Ok(PromptResponse::new(match ending.error {
            Some(error) if error.code == ErrorCode::BudgetExceeded => {
                editor.show([updates.note(&error.message)]).await;
                StopReason::MaxTurnRequests
            }
            Some(error) if error.code == ErrorCode::Refused => {
                editor.show([updates.note(&Failure::Turn(error).to_string())]).await;
                StopReason::Refusal
            }
            Some(error) => return Err(Failure::Turn(error).into()),
            None if ending.status == TurnStatus::Canceled => StopReason::Cancelled,
            None => match last_reason.as_deref() {
                Some("max_tokens" | "repetition") => StopReason::MaxTokens,
                _ => StopReason::EndTurn,
            },
        }))
    }
}

/// Gives the turn's ending, and why its last reply stopped.
async fn follow(
    mut events: Subscription,
    turn_id: &str,
    editor: &Editor,
    updates: &mut Updates,
    questions: &mut Questions<'_>,
) -> Result<(Ending, Option<String>), Error> {
    let mut last_reason = None;
    loop {
        let event = tokio::select! {
            event = events.next() => event?,
            Some(answer) = questions.next_answer() => {
                questions.pass_on(answer).await?;
                continue;
            }
        };
        if event.turn_id != turn_id {
            continue;
        }
        if let EventKind::Message { message, stop_reason, .. } = &event.kind
            && message.role == Role::Assistant
        {
            last_reason.clone_from(stop_reason);
        }
        match event.kind {
            EventKind::TurnFinished(ending) => return Ok((ending, last_reason)),
            EventKind::ApprovalRequested(request) => questions.ask(turn_id, request).await?,
            EventKind::ApprovalAnswered { approval_id, decision, .. } => {
                questions.settle(&approval_id, decision).await
            }
            other => editor.show(updates.live(turn_id, other)).await,
        }
    }
}
