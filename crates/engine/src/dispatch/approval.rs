//! Who decides that a call may run, from the strictest down.

use tokio::time::timeout;
use turnhouse_protocol::{
    ApprovalRequest, EventKind,
    api::{Approval, Decision},
};
use turnhouse_tools::{Target, WorkspaceTool};

use super::{Dispatch, Input};
use crate::{
    Answer, Halt, Journal,
    offer::{Kind, Tool},
    rules::Ruling,
    turn::Turn,
};

pub(super) enum Verdict {
    Allowed { by: String },
    Denied { by: String, reason: String },
}

/// Why the user is asked.
struct Question {
    reason: Option<String>,
    /// Who denies it if there is nobody to ask, and what the user could do about that.
    unasked: (String, String),
}

impl<J: Journal> Turn<'_, J> {
    /// `confirm` is a hook's id and its question.
    pub(super) async fn approve(
        &self,
        on: &Dispatch<'_>,
        tool: &Tool,
        input: &Input,
        Target { subject, path }: &Target,
        confirm: Option<(String, String)>,
    ) -> Result<Verdict, Halt> {
        let (name, mode) = (&tool.spec.name, self.spec.approval);
        let covers = match tool.kind {
            Kind::Workspace(WorkspaceTool::Shell) => format!("shell({subject})"),
            _ => tool.runtime_name.clone(),
        };
        let allowed = |by: &str| Ok(Verdict::Allowed { by: by.to_owned() });
        let denied = |by: &str, why: String| {
            Ok(Verdict::Denied { by: by.to_owned(), reason: format!("Denied: {why}.") })
        };

        let policy = self.engine.policy.load_full();
        let ruling = policy.rules.ruling([name, &tool.runtime_name], subject);
        // Allowing a tool for the session lifts an ask rule only if that rule was the question.
        let covers = match &ruling {
            Some(Ruling::Ask(rule)) => format!("{covers} despite {rule}"),
            _ => covers,
        };
        let is_a_hooks = confirm.is_some();
        let question = match (ruling, confirm) {
            (Some(Ruling::Deny(rule)), _) => {
                return denied(
                    &format!("rule:deny:{rule}"),
                    format!("the user's rule `{rule}` forbids this call"),
                );
            }
            _ if mode == Approval::ReadOnly && !tool.spec.read_only => {
                return denied(
                    "mode:read_only",
                    format!("{name} is not read-only, and this session is"),
                );
            }
            (_, Some((hook, question))) => Question {
                unasked: (
                    format!("hook:{hook}"),
                    format!("{hook} asks: {question} The user can answer that in a terminal"),
                ),
                reason: Some(format!("{hook}: {question}")),
            },
            _ if self.lineage.family.allowed.borrow().contains(&covers) => {
                return allowed("allow_session");
            }
            (Some(Ruling::Ask(rule)), _) => Question {
                unasked: (
                    format!("rule:ask:{rule}"),
                    format!(
                        "The user can answer in a terminal, or drop the rule `{rule}` from [approval]"
                    ),
                ),
                reason: Some(format!("the rule {rule}")),
            },
            (Some(Ruling::Allow(rule)), _) => return allowed(&format!("rule:allow:{rule}")),
            _ if tool.spec.read_only => return allowed("read_only"),
            _ if mode == Approval::Auto => return allowed("mode:auto"),
            _ => Question {
                unasked: (
                    "no_approver".into(),
                    format!(
                        "The user can allow it with `--approval auto`, or with allow = [\"{name}\"] under [approval] in config.toml"
                    ),
                ),
                reason: None,
            },
        };

        let mut request = ApprovalRequest::default();
        request.approval_id = uuid::Uuid::now_v7().to_string();
        (request.call_id, request.name, request.input) =
            (on.call.id.clone(), name.clone(), input.clone());
        (request.path, request.reason) = (path.clone(), question.reason);
        let is_local_write = matches!(tool.kind, Kind::Workspace(WorkspaceTool::Write))
            && self.workspace.local_path().is_some();
        request.replaces_bytes =
            path.as_ref().filter(|_| is_local_write).and_then(|it| Some(it.metadata().ok()?.len()));
        request.parent_id = self.parent_id(on);
        request.child_session_id = self.spec.lineage.as_ref().map(|_| self.spec.session_id.clone());
        match self.ask(on, request, covers, is_a_hooks).await? {
            Some(Answer { decision: Decision::Allow | Decision::AllowSession, by }) => allowed(&by),
            Some(Answer { by, .. }) if by == TIMEOUT => {
                denied(&by, "nobody answered the request for approval in time".into())
            }
            Some(Answer { by, .. }) => denied(&by, "the user refused this call".into()),
            None => {
                let (by, fix) = question.unasked;
                let why = format!("{name} needs approval, and there is nobody to ask. {fix}");
                // The user sees the results of the model's own calls, but not of those beneath.
                if on.parent.is_some() || self.spec.lineage.is_some() {
                    (self.scope().notice)("turnhouse", why.clone());
                }
                denied(&by, why)
            }
        }
    }

    /// None if there is nobody to ask.
    async fn ask(
        &self,
        on: &Dispatch<'_>,
        request: ApprovalRequest,
        covers: String,
        is_a_hooks: bool,
    ) -> Result<Option<Answer>, Halt> {
        let id = request.approval_id.clone();
        let Some(answer) = self.journal.await_answer(&id) else { return Ok(None) };
        self.record([EventKind::ApprovalRequested(request)]).await?;
        let _pause = on.tree.clock.pause();
        let denial = |by: &str| Answer { decision: Decision::Deny, by: by.into() };
        let allowed = &self.lineage.family.allowed;
        let answered = async {
            let mut allowed = allowed.subscribe();
            tokio::select! {
                biased;
                answer = timeout(self.spec.budget.approval_timeout, answer) => {
                    answer.ok().and_then(Result::ok).unwrap_or_else(|| denial(TIMEOUT))
                }
                // "Always" to another agent's request answers this one too.
                _ = allowed.wait_for(|allowed| allowed.contains(&covers)), if !is_a_hooks => {
                    Answer { decision: Decision::Allow, by: "allow_session".into() }
                }
            }
        };
        let (answer, halt) = match self.unless_stopped_or(&on.stop, answered).await {
            Ok(answer) => (answer, None),
            Err(halt) if on.stop.is_cancelled() => (denial("call_ended"), Some(halt)),
            Err(halt) => (denial("turn_ended"), Some(halt)),
        };
        let covers = (answer.decision == Decision::AllowSession).then_some(covers);
        let event = EventKind::approval_answered(&id, answer.decision, &answer.by, covers.clone());
        self.record([event]).await?;
        // Only now, so that no other agent acts on an answer that a crash would forget.
        allowed.send_modify(|allowed| allowed.extend(covers));
        halt.map_or(Ok(Some(answer)), Err)
    }
}

const TIMEOUT: &str = "timeout";
