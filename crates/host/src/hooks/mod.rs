//! Hooks run one after another, in the order of their extensions' ids.
//!
//! A tool hook is a guard: if it cannot answer, the call is blocked or its output withheld. Any
//! other hook that cannot answer is passed over, with a notice.

pub(crate) mod action;
mod subscriber;

use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::{Map, Value, json};
use turnhouse_gate::Refusal;
use turnhouse_home::text;
use turnhouse_protocol::{
    Content, Message,
    extension::{HookAction, HookEvent, HookKind},
};

use crate::{Host, HostError, Scope};

const MAX_SHOWN_OUTPUT_BYTES: usize = 256 * 1024;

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
