//! Which actions a hook may take, and how large they may be.

use turnhouse_gate::{audit::HookStep, trust::Grant};
use turnhouse_protocol::extension::{HookAction, HookKind};

use crate::{manifest::permission::TRANSFORM_OUTPUT, reply::nests_too_deep};

const MAX_ACTION_TEXT_BYTES: usize = 1024 * 1024;

pub enum Step {
    Nothing,
    NotAllowed,
    Change(HookStep),
}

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

pub fn bounded(mut action: HookAction) -> Result<HookAction, &'static str> {
    match &mut action {
        HookAction::Modify { input } if !input.is_object() => {
            return Err("has an input that is not an object");
        }
        HookAction::Modify { input } if nests_too_deep(input) => {
            return Err("is nested too deeply");
        }
        // As the dispatcher does, for the rules and filters that come next.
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
