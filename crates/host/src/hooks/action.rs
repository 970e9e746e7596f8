//! Which actions a hook may take, and how large they may be.

use turnhouse_gate::{audit::HookStep, trust::Grant};
use turnhouse_protocol::extension::{HookAction, HookKind};

use crate::{depth::nests_too_deep, discovery::permission::TRANSFORM_OUTPUT};

const MAX_ACTION_TEXT_BYTES: usize = 1024 * 1024;

/// What a hook's action amounts to.
pub enum Step {
    /// It leaves everything as it is.
    Nothing,
    /// This kind of hook, or this grant, may not take it.
    NotAllowed,
    /// It has an effect, which the audit log records as this.
    Change(HookStep),
}

/// Classifies the action that a hook of `kind` answered with.
pub fn step(action: &HookAction, kind: HookKind, grant: &Grant) -> Step {
    use {HookAction as Action, HookKind as Kind};
    Step::Change(match (action, kind) {
        (Action::Continue, _) | (Action::ContextPhase { .. }, Kind::OnMessageComplete) => {
            return Step::Nothing;
        }
        (Action::Block { .. }, Kind::BeforeToolCall) => HookStep::Block,
        (Action::Confirm { .. }, Kind::BeforeToolCall) => HookStep::Confirm,
        (Action::Modify { .. }, Kind::BeforeToolCall) => HookStep::Modify,
        (Action::Replace { .. }, Kind::AfterToolCall)
            if grant.access.permissions.contains(TRANSFORM_OUTPUT) =>
        {
            HookStep::Replace
        }
        (Action::Inject { .. }, Kind::BeforeMessage | Kind::OnSessionStart) => HookStep::Inject,
        _ => return Step::NotAllowed,
    })
}

/// Cuts an action's text to its limit and sorts its input's keys. An error reads as the end of
/// "sent a reply that …".
pub fn bounded(mut action: HookAction) -> Result<HookAction, &'static str> {
    match &mut action {
        HookAction::Modify { input } if !input.is_object() => {
            return Err("has an input that is not an object");
        }
        HookAction::Modify { input } if nests_too_deep(input) => {
            return Err("is nested too deeply");
        }
        // Rules and hook filters match the input as text, so its keys must be in one order.
        HookAction::Modify { input } => input.sort_all_objects(),
        HookAction::Block { reason: text }
        | HookAction::Confirm { message: text }
        | HookAction::Replace { output: text }
        | HookAction::Inject { content: text } => {
            text.truncate(text.floor_char_boundary(MAX_ACTION_TEXT_BYTES))
        }
        _ => {}
    }
    Ok(action)
}
