//! One prompt, from its start to its stop reason.

use std::{future::pending, path::PathBuf};

use agent_client_protocol_schema::v1 as acp;
use tokio_util::sync::CancellationToken;
use turnhouse_client::{Client, Subscription, display};
use turnhouse_protocol::{
    Content, Ending, ErrorCode, EventKind, ModelId, Role, TurnStatus,
    api::{SessionGet, SessionInfo, SessionSubscribe, TurnCancel, TurnStart},
    extension::StopReason,
};

use crate::{
    Error, Launcher, commands,
    editor::Editor,
    permission::PermissionRequests,
    servers::{PendingTurn, Servers},
    settings::Mode,
    updates::Updates,
};

/// A prompt that has been accepted, with its session's settings as they were at that moment.
pub(crate) struct Turn {
    pub(crate) editor: Editor,
    pub(crate) cwd: PathBuf,
    pub(crate) prompt: Content,
    pub(crate) model: ModelId,
    pub(crate) mode: Mode,
    /// Shown before the turn starts.
    pub(crate) notes: Vec<String>,
    pub(crate) mcp_servers: Vec<acp::McpServer>,
    pub(crate) cancel: CancellationToken,
}

impl Turn {
    /// Runs the turn, and shows it in the editor until it ends.
    pub(crate) async fn run(
        self,
        launcher: &dyn Launcher,
        servers: &Servers,
    ) -> Result<acp::PromptResponse, Error> {
        let Self { editor, cwd, prompt, model, mode, notes, mcp_servers, cancel } = self;
        let client = &launcher.connect().await?;
        let mut updates = Updates::new(cwd.clone());
        for note in notes {
            editor.show([updates.note(&note)]).await;
        }
        let prompt = commands::expanded(client, prompt, &cwd).await?;
        let mut start = TurnStart::new(editor.session_id.to_string(), prompt);
        launcher.configure_turn(client, &mut start).await?;
        start.model = Some(model);
        start.approval = Some(mode.approval);
        start.plan = mode.plans;
        servers
            .add(
                &mcp_servers,
                PendingTurn { launcher, editor: &editor, cwd: &cwd, cancel: &cancel },
                &mut start,
            )
            .await;

        let last_seq = session_info(client, &start.session_id).await?.last_seq;
        let mut subscribe = SessionSubscribe::new(&start.session_id, last_seq);
        subscribe.approver = true;
        let events = client.subscribe(&subscribe).await?;
        if cancel.is_cancelled() {
            return Ok(acp::PromptResponse::new(acp::StopReason::Cancelled));
        }
        let turn_id = client.call(&start).await?.turn_id;

        let mut permissions = PermissionRequests::new(client, &editor, cwd.clone());
        // Not part of `follow`, which stalls while the editor reads nothing: a cancel must not.
        let forward_cancel = async {
            cancel.cancelled().await;
            client.call(&TurnCancel::new(&turn_id)).await?;
            pending().await
        };
        let ended = tokio::select! {
            biased;
            failed = forward_cancel => failed,
            ended = follow(events, &turn_id, &editor, &mut updates, &mut permissions) => ended,
        };
        permissions.withdraw_all().await;
        if ended.as_ref().is_ok_and(|(ending, _)| !ending.files.is_empty()) {
            editor.show([commands::offer(commands::prompts(client, &cwd).await)]).await;
        }
        if cancel.is_cancelled() {
            return Ok(acp::PromptResponse::new(acp::StopReason::Cancelled));
        }
        let (ending, last_reason) = ended?;
        Ok(acp::PromptResponse::new(match ending.error {
            Some(error) if error.code == ErrorCode::BudgetExceeded => {
                editor.show([updates.note(&error.message)]).await;
                acp::StopReason::MaxTurnRequests
            }
            Some(error) if error.code == ErrorCode::Refused => {
                editor.show([updates.note(&display::turn_error(&error))]).await;
                acp::StopReason::Refusal
            }
            Some(error) => return Err(Error::Turn(error)),
            None if ending.status == TurnStatus::Canceled => acp::StopReason::Cancelled,
            None if last_reason == StopReason::Cut => acp::StopReason::MaxTokens,
            None => acp::StopReason::EndTurn,
        }))
    }
}

/// Shows the turn's events, and passes on the user's answers. Returns the turn's ending, and why
/// its last reply stopped.
async fn follow(
    mut events: Subscription,
    turn_id: &str,
    editor: &Editor,
    updates: &mut Updates,
    permissions: &mut PermissionRequests<'_>,
) -> Result<(Ending, StopReason), Error> {
    let mut last_reason = StopReason::Complete;
    loop {
        let event = tokio::select! {
            event = events.next() => event?,
            Some(answer) = permissions.next_answer() => {
                permissions.forward(answer).await?;
                continue;
            }
        };
        if event.turn_id != turn_id {
            continue;
        }
        if let EventKind::Message { message, stop_reason, .. } = &event.kind
            && message.role == Role::Assistant
        {
            last_reason = StopReason::of(stop_reason.as_deref());
        }
        match event.kind {
            EventKind::TurnFinished(ending) => return Ok((ending, last_reason)),
            EventKind::ApprovalRequested(request) => permissions.ask(turn_id, request).await?,
            EventKind::ApprovalAnswered { approval_id, decision, .. } => {
                permissions.settle(&approval_id, decision).await
            }
            other => editor.show(updates.live(turn_id, other)).await,
        }
    }
}

/// A session's state, without its messages.
pub(crate) async fn session_info(client: &Client, session_id: &str) -> Result<SessionInfo, Error> {
    let mut get = SessionGet::new(session_id);
    get.after = Some(u64::MAX);
    Ok(client.call(&get).await?.info)
}
