//! Which actions a hook may take, and how large they may be.

use turnhouse_gate::{audit::HookStep, trust::Grant};
use turnhouse_protocol::extension::{HookAction, HookKind};

use crate::{
    depth::nests_too_deep,
    discovery::permission::{BLOCK_PROMPTS, TRANSFORM_OUTPUT},
};

const MAX_ACTION_TEXT_BYTES: usize = 1024 * 1024;
const MAX_NOTICE_BYTES: usize = 2048;

/// What a hook's action amounts to.
pub enum Effect {
    /// It leaves everything as it is.
    Nothing,
    /// This kind of hook, or this grant, may not take it.
    NotAllowed,
    /// It has an effect, which the audit log records as this.
    Change(HookStep),
}

/// Classifies the action that a hook of `kind` answered with.
pub fn effect_of(action: &HookAction, kind: HookKind, grant: &Grant) -> Effect {
    use {HookAction as Action, HookKind as Kind};
    Effect::Change(match (action, kind) {
        (Action::Continue | Action::Notify { .. }, _)
        | (Action::ContextPhase { .. }, Kind::OnMessageComplete) => {
            return Effect::Nothing;
        }
        (Action::Block { .. }, Kind::BeforeToolCall | Kind::BeforeRequest) => HookStep::Block,
        (Action::Block { .. }, Kind::BeforeMessage)
            if grant.access.permissions.contains(BLOCK_PROMPTS) =>
        {
            HookStep::Block
        }
        (Action::Replace { .. }, Kind::BeforeRequest) => HookStep::Replace,
        (Action::Confirm { .. }, Kind::BeforeToolCall) => HookStep::Confirm,
        (Action::Modify { .. }, Kind::BeforeToolCall) => HookStep::Modify,
        (Action::Replace { .. }, Kind::AfterToolCall)
            if grant.access.permissions.contains(TRANSFORM_OUTPUT) =>
        {
            HookStep::Replace
        }
        (Action::Inject { .. }, Kind::BeforeMessage | Kind::OnSessionStart) => HookStep::Inject,
        _ => return Effect::NotAllowed,
    })
}

/// Cuts an action's text to its limit and sorts its input's keys. An error reads as the end of
/// "sent a reply that …".
pub fn bounded(mut action: HookAction, kind: HookKind) -> Result<HookAction, &'static str> {
    match &mut action {
        HookAction::Modify { input } if !input.is_object() => {
            return Err("has an input that is not an object");
        }
        HookAction::Modify { input } if nests_too_deep(input) => {
            return Err("is nested too deeply");
        }
        // Rules and hook filters match the input as text, so its keys must be in one order.
        HookAction::Modify { input } => input.sort_all_objects(),
        // It stands for a prompt of any length.
        HookAction::Replace { .. } if kind == HookKind::BeforeRequest => {}
        HookAction::Notify { message } => {
            message.truncate(message.floor_char_boundary(MAX_NOTICE_BYTES))
        }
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
