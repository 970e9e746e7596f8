//! Who decides that a call may run.

use std::future::pending;

use tracing::{Instrument, debug_span};
use turnhouse_protocol::{ApprovalRequest, api::Approval};
use turnhouse_workspace::{Consent, Target};

use super::{
    asking::{TIMEOUT, ask},
    call::PendingCall,
};
use crate::rules::Ruling;
use crate::{
    halt::Halt,
    journal::ApprovalAnswer,
    tool::{Definition, Input, Registered, Subject},
};

/// `by` names who decided, for the audit log.
#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Allowed { by: String },
    Denied { by: String, reason: String },
}

impl Verdict {
    fn allowed(by: impl Into<String>) -> Self {
        Self::Allowed { by: by.into() }
    }

    fn denied(by: impl Into<String>, why: &str) -> Self {
        Self::Denied { by: by.into(), reason: format!("Denied: {why}.") }
    }
}

/// A hook wants the user asked.
pub(super) struct HookQuestion {
    pub(super) hook: String,
    pub(super) text: String,
}

/// All that bears on whether a call may run.
struct Facts<'a> {
    name: &'a str,
    is_read_only: bool,
    /// It changes what git will run outside the sandbox.
    runs_later: bool,
    mode: Approval,
    ruling: Option<Ruling<'a>>,
    hook: Option<&'a HookQuestion>,
    is_allowed_for_session: bool,
}

/// The user has to decide.
#[derive(Debug, PartialEq)]
struct Question {
    /// Why the user is asked, unless it is only the session's mode.
    reason: Option<String>,
    /// Who denies the call if there is nobody to ask.
    unasked_by: String,
    /// What the user could then do about it.
    fix: String,
}

pub(super) async fn approve(
    call: &PendingCall<'_>,
    tool: &Registered,
    input: &Input,
    target: &Target,
    hook: Option<&HookQuestion>,
) -> Result<Verdict, Halt> {
    let turn = call.turn();
    let Definition { spec, runtime_name, subject, .. } = &tool.definition;
    let policy = call.services().policy.load_full();
    let ruling = policy.rules_in(&turn.workspace).ruling(
        [&spec.name, runtime_name],
        *subject,
        &target.subject,
    );
    let covers = what_always_covers(&tool.definition, target, ruling.as_ref());
    let facts = Facts {
        name: &spec.name,
        is_read_only: spec.read_only || target.consent == Consent::Needless,
        runs_later: target.consent == Consent::Always,
        mode: turn.spec.settings.approval(),
        ruling,
        hook,
        is_allowed_for_session: turn.lineage.family.allowed.borrow().contains(&covers),
    };
    let question = match decide(facts) {
        Ok(verdict) => return Ok(verdict),
        Err(question) => question,
    };

    let is_child = turn.spec.parent.is_some();
    let mut request = ApprovalRequest::default();
    request.name = spec.name.clone();
    request.input = input.clone();
    request.path = target.path.clone();
    request.reason = question.reason;
    tool.tool.preview(&mut request, &turn.workspace);
    // It is only shown, and JSON cannot hold a path that is not UTF-8.
    request.path = request.path.map(|path| path.to_string_lossy().into_owned().into());

    let is_ordinary = hook.is_none() && target.consent != Consent::Always;
    let asked =
        ask(call, request, covers, is_ordinary, pending()).instrument(debug_span!("approval"));
    Ok(match asked.await? {
        Some(answer) if answer.allows() => Verdict::allowed(answer.by),
        Some(ApprovalAnswer { by, .. }) if by == TIMEOUT => {
            Verdict::denied(by, "nobody answered the request for approval in time")
        }
        Some(ApprovalAnswer { by, .. }) => Verdict::denied(by, "the user refused this call"),
        None => {
            let why = format!(
                "{} needs approval, and there is nobody to ask. {}",
                spec.name, question.fix
            );
            // The user sees the results of the model's own calls, but not of those beneath.
            if call.parent.is_some() || is_child {
                turn.recorder.notice("turnhouse", why.clone());
            }
            Verdict::denied(question.unasked_by, &why)
        }
    })
}

/// What an answer of `allow_session` to this call would allow. It is stored with the answer.
fn what_always_covers(tool: &Definition, target: &Target, ruling: Option<&Ruling<'_>>) -> String {
    let calls = match tool.subject {
        Subject::CommandLine => format!("{}({})", tool.runtime_name, target.subject),
        Subject::Text | Subject::Path => tool.runtime_name.clone(),
    };
    match ruling {
        // Allowing a tool for the session lifts an ask rule only if that rule was the question.
        Some(Ruling::Ask(rule)) => format!("{calls} despite {rule}"),
        _ => calls,
    }
}

/// The first of these that applies decides, so they are in order from the strictest down.
fn decide(facts: Facts<'_>) -> Result<Verdict, Question> {
    let Facts { name, is_read_only, runs_later, mode, ruling, hook, is_allowed_for_session } =
        facts;
    match (ruling, hook) {
        (Some(Ruling::Deny(rule)), _) => {
            let why = format!("the user's rule `{rule}` forbids this call");
            Ok(Verdict::denied(format!("rule:deny:{rule}"), &why))
        }
        _ if mode == Approval::ReadOnly && !is_read_only => {
            let why = format!("{name} is not read-only, and this session is");
            Ok(Verdict::denied("mode:read_only", &why))
        }
        (_, Some(HookQuestion { hook, text })) => Err(Question {
            reason: Some(format!("{hook}: {text}")),
            unasked_by: format!("hook:{hook}"),
            fix: format!("{hook} asks: {text} The user can answer that in a terminal"),
        }),
        _ if runs_later => Err(Question {
            reason: Some("Turnhouse, since git runs what this file says, outside the sandbox".into()),
            unasked_by: "no_approver".into(),
            fix: "Git runs what this file says, so no rule or mode allows it. The user can answer in a terminal".into(),
        }),
        _ if is_allowed_for_session => Ok(Verdict::allowed("allow_session")),
        (Some(Ruling::Ask(rule)), _) => Err(Question {
            reason: Some(format!("the rule {rule}")),
            unasked_by: format!("rule:ask:{rule}"),
            fix: format!(
                "The user can answer in a terminal, or drop the rule `{rule}` from [approval]"
            ),
        }),
        (Some(Ruling::Allow(rule)), _) => Ok(Verdict::allowed(format!("rule:allow:{rule}"))),
        _ if is_read_only => Ok(Verdict::allowed("read_only")),
        _ if mode == Approval::Auto => Ok(Verdict::allowed("mode:auto")),
        _ => Err(Question {
            reason: None,
            unasked_by: "no_approver".into(),
            fix: format!(
                "The user can allow it with `--approval auto`, or with allow = [\"{name}\"] under \
                 [approval] in config.toml"
            ),
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Rule;

    #[test]
    fn the_strictest_voice_decides() {
        let rule: &Rule = &"t".parse().unwrap();
        let hook = HookQuestion { hook: "h".into(), text: "Sure?".into() };
        let rows = [
            ("", "ask no_approver"),
            ("auto", "allow mode:auto"),
            ("reads", "allow read_only"),
            ("allow", "allow rule:allow:t"),
            ("ask auto reads", "ask rule:ask:t"),
            ("ask always", "allow allow_session"),
            ("hook always allow auto reads", "ask hook:h"),
            ("read_only reads", "allow read_only"),
            ("read_only hook always allow", "deny mode:read_only"),
            ("deny hook always auto reads", "deny rule:deny:t"),
        ];
        for (facts, expected) in rows {
            let has = |word| facts.split(' ').any(|fact| fact == word);
            let rulings = [
                ("allow", Ruling::Allow(rule)),
                ("ask", Ruling::Ask(rule)),
                ("deny", Ruling::Deny(rule)),
            ];
            let modes = [("auto", Approval::Auto), ("read_only", Approval::ReadOnly)];
            let decided = match decide(Facts {
                name: "t",
                is_read_only: has("reads"),
                runs_later: has("trigger"),
                mode: modes
                    .into_iter()
                    .find(|(word, _)| has(word))
                    .map_or(Approval::Ask, |it| it.1),
                ruling: rulings.into_iter().find(|(word, _)| has(word)).map(|it| it.1),
                hook: has("hook").then_some(&hook),
                is_allowed_for_session: has("always"),
            }) {
                Ok(Verdict::Allowed { by }) => format!("allow {by}"),
                Ok(Verdict::Denied { by, .. }) => format!("deny {by}"),
                Err(question) => format!("ask {}", question.unasked_by),
            };
            assert_eq!(decided, expected, "{facts}");
        }
    }
}
