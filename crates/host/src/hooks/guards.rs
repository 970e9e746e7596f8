//! The hooks that see a tool call before it runs, and its output afterwards.

use std::error::Error;

use serde_json::{Map, Value, json};
use turnhouse_gate::{Refusal, trust::Hook};
use turnhouse_protocol::{
    Content,
    extension::{HookAction, HookEvent, HookKind},
};

use super::{
    compose::{BeforeTool, InputChain, OutputChain},
    sample,
    subscriber::{Subscriber, Subscriptions, new_event},
};
use crate::{error::HostError, supervisor::scope::Scope};

/// The tool that a hook is told about.
#[derive(Clone, Copy)]
pub struct HookedTool<'a> {
    /// The name that the model sees.
    pub name: &'a str,
    /// `ID:tool` for an extension's tool.
    pub runtime_name: &'a str,
}

/// What the guards have decided about a tool's output.
pub enum AfterTool {
    Keep,
    /// The output stays, but its `display` has something that a guard would take out.
    DropDisplay,
    /// This text takes the place of all of the output, including its images.
    Replace(String),
    /// None of the output may be used, for this reason.
    Withhold(String),
}

/// A guard failed, and so stops the call or its output. The model is shown the message.
#[derive(Debug, thiserror::Error)]
#[error(
    "the hook of {id} could not answer: {source}. The user can mend it, revoke its grant, or set \
     `optional = true` under [extensions.{id}] in config.toml."
)]
struct Unanswered {
    id: String,
    source: Box<dyn Error + Send + Sync>,
}

/// Puts tool calls and their output before the guards, and fails closed.
pub(crate) struct Guards {
    pub(crate) subscriptions: Subscriptions,
}

impl Guards {
    /// Puts made-up events before one hook of the extension `id`.
    pub(crate) async fn try_out(
        &self,
        id: &str,
        hook: &Hook,
        scope: Scope<'_>,
    ) -> Result<(), HostError> {
        let guards = self.subscriptions.to(hook.kind, scope)?;
        let Some(guard) = guards.iter().find(|guard| guard.id == id) else { return Ok(()) };
        let for_tool = |tool: &str| Hook { tool: Some(tool.to_owned()), ..hook.clone() };
        // A bundle's own filters are not in its grant.
        let hooks = match hook.commands_ms {
            Some(_) => ["shell", "read", "write", "edit"].map(for_tool).to_vec(),
            None => vec![hook.clone()],
        };
        for hook in hooks {
            let mut event = sample::event(&hook);
            event.cwd = scope.workspace.map(Into::into);
            guard.consult(&event).await?;
        }
        Ok(())
    }

    pub(crate) async fn before_tool_call(
        &self,
        tool: HookedTool<'_>,
        input: Map<String, Value>,
        scope: Scope<'_>,
    ) -> Result<BeforeTool, Refusal> {
        let guards = self.subscriptions.to(HookKind::BeforeToolCall, scope)?;
        let mut event = tool_event(HookKind::BeforeToolCall, tool, scope);
        let mut chain = InputChain::new(guards.len(), input);
        while let Some(position) = chain.next_guard() {
            let guard = &guards[position];
            event.tool_input = Some(chain.input().clone().into());
            let action = match ask(guard, &event).await {
                Ok(action) => action,
                Err(failure) => HookAction::Block { reason: failure.to_string() },
            };
            chain.apply(position, &guard.id, action);
        }
        Ok(chain.finish())
    }

    /// Also true while trust.json cannot be read, since there may be guards then.
    pub(crate) fn exist(&self, kind: HookKind) -> bool {
        match self.subscriptions.to(kind, Scope::NONE) {
            Ok(guards) => !guards.is_empty(),
            Err(_) => true,
        }
    }

    pub(crate) async fn after_tool_call(
        &self,
        tool: HookedTool<'_>,
        input: &Map<String, Value>,
        (output, is_error): (&Content, bool),
        display: Option<&Value>,
        scope: Scope<'_>,
    ) -> AfterTool {
        let mut guards = match self.subscriptions.to(HookKind::AfterToolCall, scope) {
            Ok(guards) if guards.is_empty() => return AfterTool::Keep,
            Ok(guards) => guards,
            Err(refusal) => return AfterTool::Withhold(refusal.to_string()),
        };
        let mut event = tool_event(HookKind::AfterToolCall, tool, scope);
        event.tool_input = Some(input.clone().into());
        event.is_error = Some(is_error);
        guards.retain(|guard| guard.wants(&event));
        match filter_output(&guards, event.clone(), &output.text()).await {
            Ok(None) => {}
            Ok(Some(replacement)) => return AfterTool::Replace(replacement),
            Err(error) => return AfterTool::Withhold(error.to_string()),
        }

        // A diff holds a file's old text, so a guard that redacts has to see that too.
        guards.retain(Subscriber::may_replace_output);
        let Some(display) = display.filter(|_| !guards.is_empty()) else {
            return AfterTool::Keep;
        };
        event.data = Some(json!({"part": "display"}));
        match filter_output(&guards, event, &plain_text(display)).await {
            Ok(None) => AfterTool::Keep,
            Ok(Some(_)) | Err(_) => AfterTool::DropDisplay,
        }
    }
}

/// Shows `guards` an output. Returns the text that takes its place, or `None` if it stays as it is.
async fn filter_output(
    guards: &[Subscriber<'_>],
    mut event: HookEvent,
    output: &str,
) -> Result<Option<String>, Unanswered> {
    if guards.is_empty() {
        return Ok(None);
    }
    let mut chain = OutputChain::new(guards.len(), output);
    while let Some(position) = chain.next_guard() {
        event.tool_output = Some(chain.text().to_owned());
        let guard = &guards[position];
        let applied = chain.apply(position, ask(guard, &event).await?);
        applied.map_err(|source| Unanswered { id: guard.id.clone(), source: source.into() })?;
    }
    Ok(chain.finish())
}

async fn ask(guard: &Subscriber<'_>, event: &HookEvent) -> Result<HookAction, Unanswered> {
    let action = guard.consult(event).await;
    action.map_err(|source| Unanswered { id: guard.id.clone(), source: source.into() })
}

fn tool_event(kind: HookKind, tool: HookedTool<'_>, scope: Scope<'_>) -> HookEvent {
    let mut event = new_event(kind, scope);
    event.tool_name = Some(tool.name.to_owned());
    event.tool_runtime_name = Some(tool.runtime_name.to_owned());
    event
}

/// A value's keys and contents, one a line and unescaped, as a hook's patterns expect them.
fn plain_text(value: &Value) -> String {
    let lines: Vec<_> = match value {
        Value::String(text) => return text.clone(),
        Value::Array(items) => items.iter().map(plain_text).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| format!("{key}: {}", plain_text(value))).collect()
        }
        other => return other.to_string(),
    };
    lines.join("\n")
}
