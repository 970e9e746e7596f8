//! A turn's requests for approval, as questions in the editor. Several may be open at once.

use std::{collections::HashMap, path::PathBuf};

use agent_client_protocol_schema::v1::{
    PermissionOption, PermissionOptionKind, RequestPermissionOutcome, RequestPermissionResponse,
    SessionUpdate, ToolCallStatus, ToolCallUpdate,
};
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use serde_json::{Map, Value, value::RawValue};
use turnhouse_client::{Client, Error as ClientError, display};
use turnhouse_protocol::{
    ApprovalRequest,
    api::{ApprovalAnswer, Decision},
    extension::AskUser,
};

use crate::{calls, editor::Editor, error::Error, updates::Updates};

const ALLOW: &str = "allow";
const ALLOW_SESSION: &str = "allow_session";
const ALLOW_PREFIX: &str = "allow_prefix";
const ALLOW_PROJECT: &str = "allow_project";
const DENY: &str = "deny";

/// The approvals that one turn is waiting for. Anything but a clear yes from the editor is a denial.
pub(crate) struct PermissionRequests<'a> {
    client: &'a Client,
    editor: &'a Editor,
    cwd: PathBuf,
    /// By approval id.
    open: HashMap<String, OpenRequest>,
    answers: FuturesUnordered<BoxFuture<'static, ApprovalAnswer>>,
}

struct OpenRequest {
    /// The request that the editor has yet to answer.
    request_id: Option<u64>,
    /// `None` for a nested call, which a script, a sidecar or a child agent made. The editor has
    /// not heard of such a call, so it is shown under the approval's id.
    call_id: Option<String>,
}

impl<'a> PermissionRequests<'a> {
    pub(crate) fn new(client: &'a Client, editor: &'a Editor, cwd: PathBuf) -> Self {
        Self { client, editor, cwd, open: HashMap::new(), answers: FuturesUnordered::new() }
    }

    pub(crate) async fn ask(&mut self, turn: &str, request: ApprovalRequest) -> Result<(), Error> {
        let id = request.approval_id.clone();
        let defaults = request.question.as_ref().map(defaults_of);
        if let Some((question, None)) = request.question.as_ref().zip(defaults.as_ref()) {
            let note = format!(
                "{} is refused an answer, since the editor cannot show its form: {}",
                request.name, question.message
            );
            self.editor.show([Updates::default().note(&note)]).await;
            return self.forward(ApprovalAnswer::new(id, Decision::Deny)).await;
        }
        let content = defaults.flatten();
        let is_nested = request.parent_id.is_some()
            || request.child_session_id.is_some()
            || request.question.is_some();
        let call_id = (!is_nested).then(|| calls::id(turn, &request.call_id));
        let mut call = calls::proposed(call_id.as_ref().unwrap_or(&id), &request, &self.cwd);
        if let Some(AskUser { message, url, .. }) = &request.question {
            let sent = content
                .as_ref()
                .filter(|it| !it.is_empty())
                .map(|it| format!("{:#}", Value::from(it.clone())));
            let texts = [Some(message), url.as_ref(), sent.as_ref()].into_iter().flatten();
            call.content = texts.map(|text| calls::verbatim(&display::reveal(text))).collect();
        }
        if is_nested {
            self.editor.show([SessionUpdate::ToolCall(call.clone())]).await;
        }
        let mut call = ToolCallUpdate::from(call);
        call.fields.status = Some(ToolCallStatus::Pending);
        let Some(sent) = self.editor.request_permission(call, options(&request)).await else {
            return self.forward(ApprovalAnswer::new(id, Decision::Deny)).await;
        };
        self.open.insert(id.clone(), OpenRequest { request_id: Some(sent.id), call_id });
        let answered = async move {
            let mut answer = ApprovalAnswer::new(id, Decision::Deny);
            match sent.result.await.and_then(|result| chosen(&result)).as_deref() {
                Some(ALLOW) => {
                    answer.decision = Decision::Allow;
                    answer.content = content;
                }
                Some(ALLOW_SESSION) => answer.decision = Decision::AllowSession,
                Some(ALLOW_PREFIX) if !request.rules.is_empty() => {
                    answer.decision = Decision::AllowSession;
                    answer.rules = Some(request.rules);
                }
                Some(ALLOW_PROJECT) if request.project.is_some() => {
                    answer.decision = Decision::AllowProject
                }
                _ => {}
            }
            answer
        };
        self.answers.push(answered.boxed());
        Ok(())
    }

    /// Cancel safe. None if no question is waiting.
    pub(crate) async fn next_answer(&mut self) -> Option<ApprovalAnswer> {
        self.answers.next().await
    }

    /// Passes the user's answer on to the daemon.
    pub(crate) async fn forward(&mut self, answer: ApprovalAnswer) -> Result<(), Error> {
        if let Some(question) = self.open.get_mut(&answer.approval_id) {
            question.request_id = None;
        }
        match self.client.call(&answer).await {
            // The config could not be written, and the call need not wait for that.
            Err(ClientError::Refused { .. }) if answer.decision == Decision::AllowProject => {
                let note = "This is allowed once, since config.toml could not be changed.";
                self.editor.show([Updates::default().note(note)]).await;
                Box::pin(self.forward(ApprovalAnswer::new(answer.approval_id, Decision::Allow)))
                    .await
            }
            // Something else settled it first.
            Ok(_) | Err(ClientError::Refused { .. }) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Closes a question that the daemon has settled: by the user's answer, or by another approver,
    /// a timeout or a cancel.
    pub(crate) async fn settle(&mut self, approval_id: &str, decision: Decision) {
        let Some(OpenRequest { request_id, call_id }) = self.open.remove(approval_id) else {
            return;
        };
        if let Some(request_id) = request_id {
            self.editor.withdraw(request_id).await;
        }
        // No event tells how a nested call ends, so in the editor it ends with its question.
        let (id, status) = match (&call_id, decision) {
            (Some(_), Decision::Deny) => return,
            (Some(id), _) => (id.as_str(), ToolCallStatus::InProgress),
            (None, Decision::Deny) => (approval_id, ToolCallStatus::Failed),
            (None, _) => (approval_id, ToolCallStatus::Completed),
        };
        self.editor.show([calls::status(id, status)]).await;
    }

    pub(crate) async fn withdraw_all(&mut self) {
        for id in Vec::from_iter(self.open.keys().cloned()) {
            self.settle(&id, Decision::Deny).await;
        }
    }
}

/// The answer that a yes gives. None if the form has a required field that only the user could fill in.
fn defaults_of(question: &AskUser) -> Option<Map<String, Value>> {
    let schema = Value::from(question.schema.clone().unwrap_or_default());
    let is_required = |name: &str| {
        schema["required"].as_array().is_some_and(|all| all.iter().any(|it| it == name))
    };
    let fields = schema["properties"].as_object().into_iter().flatten();
    let wanted = fields.filter(|(name, field)| is_required(name) || field.get("default").is_some());
    let value = |field: &Value| {
        field.get("default").cloned().or((field["type"] == "boolean").then_some(true.into()))
    };
    wanted.map(|(name, field)| Some((name.clone(), value(field)?))).collect()
}

fn options(request: &ApprovalRequest) -> Vec<PermissionOption> {
    if request.question.is_some() {
        let choices = [
            (ALLOW, "Accept", PermissionOptionKind::AllowOnce),
            (DENY, "Decline", PermissionOptionKind::RejectOnce),
        ];
        return choices.map(|(id, label, kind)| PermissionOption::new(id, label, kind)).into();
    }
    let covered = if request.name == "shell" { "this command" } else { &request.name };
    let by_rules = display::always(request);
    let always = |id: &'static str, label: String| {
        PermissionOption::new(id, label, PermissionOptionKind::AllowAlways)
    };
    // An editor may draw one button for each kind, so only a prefix, which needs them, adds more.
    let has_prefix = request.rules.iter().any(|rule| rule.ends_with(" *)"));
    let options = [
        Some(PermissionOption::new(ALLOW, "Allow", PermissionOptionKind::AllowOnce)),
        Some(always(ALLOW_SESSION, format!("Allow {covered} for this session"))),
        has_prefix.then(|| always(ALLOW_PREFIX, format!("Allow {by_rules} for this session"))),
        request
            .project
            .as_ref()
            .filter(|_| has_prefix)
            .map(|_| always(ALLOW_PROJECT, format!("Allow {by_rules} in this project"))),
        Some(PermissionOption::new(DENY, "Deny", PermissionOptionKind::RejectOnce)),
    ];
    options.into_iter().flatten().collect()
}

/// The id of the option that the user has chosen.
pub(crate) fn chosen(result: &RawValue) -> Option<String> {
    let response: RequestPermissionResponse = serde_json::from_str(result.get()).ok()?;
    let RequestPermissionOutcome::Selected(selected) = response.outcome else { return None };
    Some(selected.option_id.to_string())
}
