//! Who decides that a call may run.

use std::{collections::HashSet, future::pending};

use tracing::{Instrument, debug_span};
use turnhouse_protocol::{ApprovalRequest, api::Approval};
use turnhouse_workspace::{Consent, Target};

use super::{always::Always, asking::ask, call::PendingCall};
use crate::{
    asking::TIMEOUT,
    halt::Halt,
    journal::ApprovalAnswer,
    rules::{Rule, Ruling, Subject},
    tool::{Definition, Input, Registered},
};

/// `by` names who decided, for the audit log.
#[derive(Debug, PartialEq)]
pub(super) enum ApprovalOutcome {
    Allowed {
        by: String,
    },
    Denied {
        by: String,
        reason: String,
    },
    /// It would fail, so the user is not asked.
    Inapplicable {
        reason: String,
    },
}

impl ApprovalOutcome {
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
    /// It is a read-only command, which could get round this rule.
    reads_past: Option<&'a Rule>,
    mode: Approval,
    ruling: Option<&'a Ruling<'a>>,
    hook: Option<&'a HookQuestion>,
    is_allowed_for_session: bool,
}

/// The user has to decide.
#[derive(Debug, PartialEq)]
struct NeedsApproval {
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
) -> Result<ApprovalOutcome, Halt> {
    let turn = call.turn();
    let Definition { spec, runtime_name, subject, .. } = &tool.definition;
    let config = call.services().config.load_full();
    let rules = &*config.rules_in(&turn.workspace).under(&turn.policy()?);
    let ruling =
        rules.ruling([&spec.name, runtime_name], *subject, &target.subject, target.path.as_deref());
    let always = Always { tool: &tool.definition, target, rules, ruling: ruling.as_ref() };
    let allowed = &turn.lineage.family.allowed;
    let facts = Facts {
        name: &spec.name,
        is_read_only: spec.read_only || target.consent == Consent::Needless,
        runs_later: target.consent == Consent::Always,
        reads_past: rules
            .restriction_on_reading()
            .filter(|_| target.consent == Consent::Needless && *subject == Subject::CommandLine),
        mode: turn.spec.settings.approval(),
        ruling: ruling.as_ref(),
        hook,
        is_allowed_for_session: always.is_allowed_by(&allowed.borrow()),
    };
    let question = match decide(facts) {
        Ok(verdict) => return Ok(verdict),
        Err(question) => question,
    };
    if !turn.recorder.journal().has_approver().await {
        return Ok(unasked(call, &spec.name, question));
    }

    let mut request = ApprovalRequest::default();
    let preview = match call.guard(tool.tool.preview(input, &call.id, turn)).await?? {
        Ok(preview) => preview,
        Err(reason) => return Ok(ApprovalOutcome::Inapplicable { reason }),
    };
    request.name = spec.name.clone();
    request.input = input.clone();
    // It is only shown, and JSON cannot hold a path that is not UTF-8.
    request.path = target.path.as_ref().map(|path| path.to_string_lossy().into_owned().into());
    request.reason.clone_from(&question.reason);
    request.replaces_bytes = preview.replaces_bytes;
    // It has some of the file's text, which no hook would see before it was stored.
    request.diff = preview.diff.filter(|_| !turn.has_output_guard());
    let is_of_policy = matches!(&ruling, Some(Ruling::Ask(rule)) if rule.policy_line.is_some());
    let is_ordinary = hook.is_none() && !is_of_policy && target.consent != Consent::Always;
    if is_ordinary {
        request.rules = always.proposal(&allowed.borrow());
        request.project = turn.project().filter(|_| !request.rules.is_empty());
    }

    let is_allowed = |allowed: &HashSet<String>| is_ordinary && always.is_allowed_by(allowed);
    let asked = ask(call, request, Some(always.covers()), &is_allowed, pending());
    Ok(match asked.instrument(debug_span!("approval")).await? {
        Some(answer) if answer.allows() => ApprovalOutcome::allowed(answer.by),
        Some(ApprovalAnswer { by, .. }) if by == TIMEOUT => {
            ApprovalOutcome::denied(by, "nobody answered the request for approval in time")
        }
        Some(ApprovalAnswer { by, reason: Some(reason), .. }) => ApprovalOutcome::Denied {
            by,
            reason: format!("Denied: the user refused this call, and said: {reason}"),
        },
        Some(ApprovalAnswer { by, .. }) => {
            ApprovalOutcome::denied(by, "the user refused this call")
        }
        None => unasked(call, &spec.name, question),
    })
}

fn unasked(call: &PendingCall<'_>, name: &str, question: NeedsApproval) -> ApprovalOutcome {
    let why = format!("{name} needs approval, and there is nobody to ask. {}", question.fix);
    // The user sees the results of the model's own calls, but not of those beneath.
    if call.parent.is_some() || call.turn().spec.parent.is_some() {
        call.turn().recorder.notice("turnhouse", why.clone());
    }
    ApprovalOutcome::denied(question.unasked_by, &why)
}

/// The first of these that applies decides, so they are in order from the strictest down.
fn decide(facts: Facts<'_>) -> Result<ApprovalOutcome, NeedsApproval> {
    let Facts {
        name,
        is_read_only,
        runs_later,
        reads_past,
        mode,
        ruling,
        hook,
        is_allowed_for_session,
    } = facts;
    match (ruling, hook) {
        (Some(Ruling::Deny(rule @ Rule { policy_line: Some(line), .. })), _) => {
            let why = format!("the policy's rule `{rule}` forbids this call ({line})");
            Ok(ApprovalOutcome::denied(format!("policy:deny:{rule}"), &why))
        }
        (Some(Ruling::Deny(rule)), _) => {
            let why = format!("the user's rule `{rule}` forbids this call");
            Ok(ApprovalOutcome::denied(format!("rule:deny:{rule}"), &why))
        }
        _ if mode == Approval::ReadOnly && !is_read_only => {
            let why = format!("{name} is not read-only, and this session is");
            Ok(ApprovalOutcome::denied("mode:read_only", &why))
        }
        (_, Some(HookQuestion { hook, text })) => Err(NeedsApproval {
            reason: Some(format!("{hook}: {text}")),
            unasked_by: format!("hook:{hook}"),
            fix: format!("{hook} asks: {text} The user can answer that in a terminal"),
        }),
        _ if runs_later => Err(NeedsApproval {
            reason: Some("Turnhouse, since git runs what this file says, outside the sandbox".into()),
            unasked_by: "no_approver".into(),
            fix: "Git runs what this file says, so no rule or mode allows it. The user can answer in a terminal".into(),
        }),
        (Some(Ruling::Ask(rule @ Rule { policy_line: Some(line), .. })), _) => Err(NeedsApproval {
            reason: Some(format!("the policy's rule {rule}, each time")),
            unasked_by: format!("policy:ask:{rule}"),
            fix: format!("The policy asks about each such call ({line}). The user can answer in a terminal"),
        }),
        _ if is_allowed_for_session => Ok(ApprovalOutcome::allowed("allow_session")),
        (Some(Ruling::Ask(rule)), _) => Err(NeedsApproval {
            reason: Some(format!("the rule {rule}")),
            unasked_by: format!("rule:ask:{rule}"),
            fix: format!(
                "The user can answer in a terminal, or drop the rule `{rule}` from [approval]"
            ),
        }),
        (Some(Ruling::Allow(rules)), _) => {
            let rules = Vec::from_iter(rules.iter().map(ToString::to_string)).join(", ");
            Ok(ApprovalOutcome::allowed(format!("rule:allow:{rules}")))
        }
        _ if is_read_only && reads_past.is_none() => Ok(ApprovalOutcome::allowed("read_only")),
        _ if mode == Approval::Auto => Ok(ApprovalOutcome::allowed("mode:auto")),
        _ => Err(NeedsApproval {
            reason: reads_past.map(|rule| format!("the rule {rule}, which a command could get round")),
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
            ("read_only reads past", "ask no_approver"),
            ("read_only hook always allow", "deny mode:read_only"),
            ("deny hook always auto reads", "deny rule:deny:t"),
        ];
        for (facts, expected) in rows {
            let has = |word| facts.split(' ').any(|fact| fact == word);
            let rulings = [
                ("allow", Ruling::Allow(vec![rule])),
                ("ask", Ruling::Ask(rule)),
                ("deny", Ruling::Deny(rule)),
            ];
            let modes = [("auto", Approval::Auto), ("read_only", Approval::ReadOnly)];
            let decided = match decide(Facts {
                name: "t",
                is_read_only: has("reads"),
                runs_later: has("trigger"),
                reads_past: has("past").then_some(rule),
                mode: modes
                    .into_iter()
                    .find(|(word, _)| has(word))
                    .map_or(Approval::Ask, |it| it.1),
                ruling: rulings.iter().find(|(word, _)| has(word)).map(|it| &it.1),
                hook: has("hook").then_some(&hook),
                is_allowed_for_session: has("always"),
            }) {
                Ok(ApprovalOutcome::Allowed { by }) => format!("allow {by}"),
                Ok(ApprovalOutcome::Denied { by, .. }) => format!("deny {by}"),
                Ok(ApprovalOutcome::Inapplicable { .. }) => unreachable!(),
                Err(question) => format!("ask {}", question.unasked_by),
            };
            assert_eq!(decided, expected, "{facts}");
        }
    }
}
