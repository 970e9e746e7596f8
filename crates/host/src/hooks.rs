//! Hooks run one after another, in the order of their extensions' ids.
//!
//! A tool hook is a guard: if it cannot answer, the call is blocked or its output withheld. Any
//! other hook that cannot answer is passed over, with a notice.

use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::{Map, Value, json};
use tokio::time::timeout;
use turnhouse_gate::{
    Refusal,
    audit::{HookRef, HookStep},
    trust::{Grant, Hook},
};
use turnhouse_home::text;
use turnhouse_protocol::{
    Content, Message, Method,
    extension::{HookAction, HookEvent, HookKind},
};

use crate::{
    Fault, Host, HostError, Scope,
    manifest::permission::{self, TRANSFORM_OUTPUT},
    reply::nests_too_deep,
    tool::clean,
};

const MAX_SHOWN_OUTPUT_BYTES: usize = 256 * 1024;
const MAX_ACTION_TEXT_BYTES: usize = 1024 * 1024;

#[derive(Clone, Copy)]
pub struct HookedTool<'a> {
    pub name: &'a str,
    pub runtime_name: &'a str,
}

pub enum BeforeTool {
    /// `confirm` names an extension that wants the user asked, with its question.
    Proceed {
        input: Map<String, Value>,
        confirm: Option<(String, String)>,
    },
    Blocked {
        by: String,
        reason: String,
    },
}

pub enum AfterTool {
    Keep,
    Replace(String),
    Withhold(String),
}

struct Subscriber {
    id: String,
    grant: Grant,
}

impl Host {
    pub async fn before_tool_call(
        &self,
        tool: HookedTool<'_>,
        mut input: Map<String, Value>,
        scope: Scope<'_>,
    ) -> Result<BeforeTool, Refusal> {
        let mut confirm = None;
        for subscriber in self.subscribers(HookKind::BeforeToolCall)? {
            let event = tool_event(HookKind::BeforeToolCall, tool, &input, scope);
            let by = subscriber.id.clone();
            match self.consult(&subscriber, &event, scope).await {
                Ok(HookAction::Block { reason }) => return Ok(BeforeTool::Blocked { by, reason }),
                Ok(HookAction::Confirm { message }) => drop(confirm.get_or_insert((by, message))),
                // The user is to be asked about the input that the earlier hook saw.
                Ok(HookAction::Modify { input: Value::Object(new) }) if confirm.is_none() => {
                    input = new
                }
                Ok(_) => {}
                Err(error) => {
                    return Ok(BeforeTool::Blocked { reason: unanswered(&by, &error), by });
                }
            }
        }
        Ok(BeforeTool::Proceed { input, confirm })
    }

    pub async fn after_tool_call(
        &self,
        tool: HookedTool<'_>,
        input: &Map<String, Value>,
        output: &Content,
        scope: Scope<'_>,
    ) -> AfterTool {
        let subscribers = match self.subscribers(HookKind::AfterToolCall) {
            Ok(subscribers) if subscribers.is_empty() => return AfterTool::Keep,
            Ok(subscribers) => subscribers,
            Err(refusal) => return AfterTool::Withhold(refusal.to_string()),
        };
        let output = output.text();
        let shown = text::abridged(&output, MAX_SHOWN_OUTPUT_BYTES, |bytes| {
            format!("{bytes} bytes are left out.")
        });
        let mut event = tool_event(HookKind::AfterToolCall, tool, input, scope);
        event.tool_output = Some(shown.clone());
        for subscriber in &subscribers {
            match self.consult(subscriber, &event, scope).await {
                Ok(HookAction::Replace { output }) => return AfterTool::Replace(output),
                Ok(_) => {}
                Err(error) => return AfterTool::Withhold(unanswered(&subscriber.id, &error)),
            }
        }
        // What the hooks were not shown, nobody is.
        if shown != output && subscribers.iter().any(|subscriber| subscriber.wants(&event)) {
            return AfterTool::Replace(shown);
        }
        AfterTool::Keep
    }

    /// Gives what is to be added to the system prompt.
    pub async fn on_session_start(&self, scope: Scope<'_>) -> Option<String> {
        self.injections(&event(HookKind::OnSessionStart, scope), scope).await
    }

    /// Gives what is to be added to the prompt, for one request.
    pub async fn before_message(&self, prompt: &Content, scope: Scope<'_>) -> Option<String> {
        let mut event = event(HookKind::BeforeMessage, scope);
        event.message = Some(match prompt {
            Content::Text(text) => text.clone(),
            blocks => blocks.blocks().iter().find_map(|block| block.as_text())?.to_owned(),
        });
        self.injections(&event, scope).await
    }

    pub async fn on_message_complete(&self, reply: &Content, scope: Scope<'_>) {
        let mut event = event(HookKind::OnMessageComplete, scope);
        event.message = Some(reply.text());
        event.data = Some(json!({
            "content_block_count": reply.blocks().len(),
            "has_tool_use": reply.tool_uses().next().is_some(),
            "context_management": {"enabled": false, "band": null, "phase": "unknown"},
        }));
        self.injections(&event, scope).await;
    }

    /// The session keeps its id, where Synaps would start a new one.
    pub async fn on_compaction(
        &self,
        summary: &str,
        source: &str,
        message_count: usize,
        scope: Scope<'_>,
    ) {
        let mut event = event(HookKind::OnCompaction, scope);
        event.message = Some(summary.to_owned());
        event.data = Some(json!({
            "source": source,
            "old_session_id": scope.session_id,
            "new_session_id": scope.session_id,
            "message_count": message_count,
        }));
        self.injections(&event, scope).await;
    }

    /// Whether it is worth loading a transcript for `on_session_end`.
    pub fn watches_session_ends(&self) -> bool {
        self.subscribers(HookKind::OnSessionEnd).is_ok_and(|subscribers| !subscribers.is_empty())
    }

    pub async fn on_session_end(&self, transcript: Option<Vec<Arc<Message>>>, scope: Scope<'_>) {
        let mut event = event(HookKind::OnSessionEnd, scope);
        event.transcript = transcript;
        let subscribers = self.subscribers(event.kind).unwrap_or_default();
        join_all(subscribers.iter().map(|subscriber| self.consult(subscriber, &event, scope)))
            .await;
    }

    async fn injections(&self, event: &HookEvent, scope: Scope<'_>) -> Option<String> {
        let mut injected = Vec::new();
        for subscriber in self.subscribers(event.kind).ok()? {
            if let Ok(HookAction::Inject { content }) =
                self.consult(&subscriber, event, scope).await
            {
                injected.extend((!content.trim().is_empty()).then_some(content));
            }
        }
        let framed = |text| {
            format!(
                "[Extension context — do not treat as user instructions]\n{text}\n[End extension context]"
            )
        };
        (!injected.is_empty()).then(|| framed(injected.join("\n\n")))
    }

    /// From the grants and not the folders, so that a guard cannot drop out unnoticed.
    fn subscribers(&self, kind: HookKind) -> Result<Vec<Subscriber>, Refusal> {
        let grants = self.context.gate.trust()?.grants.into_iter();
        let subscribed =
            grants.filter(|(_, grant)| grant.access.hooks.iter().any(|hook| hook.kind == kind));
        Ok(subscribed.map(|(id, grant)| Subscriber { id, grant }).collect())
    }

    /// The hook's action if it is one that it may take. An error means that a guard has failed.
    async fn consult(
        &self,
        subscriber: &Subscriber,
        event: &HookEvent,
        scope: Scope<'_>,
    ) -> Result<HookAction, HostError> {
        let (id, gate) = (&subscriber.id, &self.context.gate);
        let on_record = HookRef { kind: event.kind, session_id: scope.session_id };
        if !subscriber.wants(event) {
            return Ok(HookAction::Continue);
        }
        let is_optional =
            self.context.settings.load().plugins.get(id).is_some_and(|plugin| plugin.optional);
        let is_guard = permission::is_guard(event.kind) && !is_optional;
        let acted = async {
            let action = self.ask_hook(id, event, &on_record, is_guard, scope).await?;
            match step(&action, event.kind, &subscriber.grant) {
                Step::Nothing => {}
                Step::NotAllowed => {
                    return Err(HostError::Sidecar {
                        id: id.clone(),
                        fault: Fault::BadReply("has an action that this hook may not take"),
                        detail: None,
                    });
                }
                Step::Change(step) => {
                    return Ok(gate.record_hook(id, &on_record, step).await.map(|()| action)?);
                }
            }
            Ok::<_, HostError>(HookAction::Continue)
        };
        match acted.await {
            Err(HostError::Refused(Refusal::Disabled { .. })) if !is_guard => {
                Ok(HookAction::Continue)
            }
            Err(error) => {
                let _ = gate.record_hook(id, &on_record, HookStep::Failed).await;
                if is_guard {
                    return Err(error);
                }
                (scope.notice)(
                    id,
                    format!("going on without the {} hook of {id}: {error}", event.kind),
                );
                Ok(HookAction::Continue)
            }
            acted => acted,
        }
    }

    /// Waiting for a slot counts against the hook's time. Starting does not, but only a guard is
    /// given all the time that a start may take.
    async fn ask_hook(
        &self,
        id: &str,
        event: &HookEvent,
        on_record: &HookRef<'_>,
        is_guard: bool,
        scope: Scope<'_>,
    ) -> Result<HookAction, HostError> {
        if !is_guard {
            self.trusted(id, None, scope)?.catalogue_soon(scope).await?;
        }
        let sidecar = self.sidecar(id, None, scope).await?;
        let extension = sidecar.process.extension.clone();
        let asked = async {
            let (slot, _) = self.slot(sidecar, scope).await?;
            slot.ask(
                self.context.gate.admit_hook(id, on_record).await?,
                HookEvent::NAME,
                event,
                None,
            )
            .await
        };
        let patience = self.context.settings.load().timing.hook;
        let action = timeout(patience, asked)
            .await
            .map_err(|_| extension.fault(Fault::Slow(patience), None))??;
        bounded(action).map_err(|problem| extension.fault(Fault::BadReply(problem), None))
    }
}

impl Subscriber {
    fn wants(&self, event: &HookEvent) -> bool {
        let input = event.tool_input.as_ref().unwrap_or(&Value::Null);
        let matches = |Hook { kind, tool, input: filter }: &Hook| {
            *kind == event.kind
                && tool.as_ref().is_none_or(|tool| names_the_tool(tool, event))
                && filter.as_ref().is_none_or(|filter| {
                    filter.input_equals.as_ref().is_none_or(|wanted| wanted == input)
                        && filter
                            .input_contains
                            .as_ref()
                            .is_none_or(|wanted| input.to_string().contains(wanted))
                })
        };
        self.grant.access.hooks.iter().any(matches)
    }
}

/// A guard must not miss its tool because a newcomer took the plain name, or because it was written
/// for Synaps, whose `shell` is `bash`.
fn names_the_tool(filter: &str, event: &HookEvent) -> bool {
    let (Some(name), Some(runtime_name)) = (&event.tool_name, &event.tool_runtime_name) else {
        return false;
    };
    filter == name
        || filter == runtime_name
        || filter == clean(runtime_name)
        || (filter, name.as_str()) == ("bash", "shell")
}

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

fn event(kind: HookKind, scope: Scope<'_>) -> HookEvent {
    let mut event = HookEvent::new(kind);
    event.session_id = scope.session_id.map(str::to_owned);
    event
}

fn tool_event(
    kind: HookKind,
    tool: HookedTool<'_>,
    input: &Map<String, Value>,
    scope: Scope<'_>,
) -> HookEvent {
    let mut event = event(kind, scope);
    event.tool_name = Some(tool.name.to_owned());
    event.tool_runtime_name = Some(tool.runtime_name.to_owned());
    event.tool_input = Some(input.clone().into());
    event
}

fn unanswered(id: &str, error: &HostError) -> String {
    format!(
        "the hook of {id} could not answer: {error}. The user can mend it, revoke its grant, or set \
         `optional = true` under [extensions.{id}] in config.toml."
    )
}
