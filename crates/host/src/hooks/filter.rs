//! Which events a hook has asked for.

use serde_json::Value;
use turnhouse_gate::trust::Hook;
use turnhouse_protocol::extension::HookEvent;

use crate::{calls::tool_list::sanitize, synaps::v1};

/// Whether `event` is of the hook's kind, and passes its `tool` and `match` filters. A guard must not miss its
/// tool because it was written for Synaps, so the call counts in both spellings.
pub(super) fn matches(hook: &Hook, event: &HookEvent) -> bool {
    let in_either = |matches: &dyn Fn(&HookEvent) -> bool| {
        matches(event) || v1::translate(event).is_some_and(|(event, _)| matches(&event))
    };
    hook.kind == event.kind
        && hook.tool.as_ref().is_none_or(|tool| in_either(&|event| matches_tool(tool, event)))
        && in_either(&|event| {
            matches_input(hook, event.tool_input.as_ref().unwrap_or(&Value::Null))
        })
}

fn matches_input(hook: &Hook, input: &Value) -> bool {
    let Some(filter) = &hook.input else { return true };
    filter.input_equals.as_ref().is_none_or(|wanted| wanted == input)
        && filter.input_contains.as_ref().is_none_or(|wanted| input.to_string().contains(wanted))
}

/// Accepts every name that the tool could go by, since another extension may have taken the plain one.
fn matches_tool(filter: &str, event: &HookEvent) -> bool {
    let (Some(name), Some(runtime_name)) = (&event.tool_name, &event.tool_runtime_name) else {
        return false;
    };
    filter == name || filter == runtime_name || filter == sanitize(runtime_name)
}
