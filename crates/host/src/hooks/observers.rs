//! The hooks that follow a session, and may add to its prompts.

use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::json;
use turnhouse_protocol::{
    BlockKind, Content, Message,
    extension::{HookAction, HookEvent, HookKind},
};

use super::{
    compose::injected_context,
    subscriber::{Subscriptions, new_event},
};
use crate::{error::HostError, supervisor::scope::Scope};

/// Tells hooks what happens in a session. None of them can make a turn fail by failing itself.
pub(crate) struct Observers {
    pub(crate) subscriptions: Subscriptions,
}

impl Observers {
    pub(crate) async fn on_session_start(&self, scope: Scope<'_>) -> Option<String> {
        self.notify(&new_event(HookKind::OnSessionStart, scope), scope).await.ok()?
    }

    pub(crate) async fn before_message(
        &self,
        prompt: &Content,
        scope: Scope<'_>,
    ) -> Result<Option<String>, HostError> {
        let mut event = new_event(HookKind::BeforeMessage, scope);
        let texts = prompt.blocks().iter().filter_map(|block| match &block.kind {
            BlockKind::Document(document) => document.text.as_deref(),
            _ => block.as_text(),
        });
        event.message = match prompt {
            Content::Text(text) => Some(text.clone()),
            _ => Some(Vec::from_iter(texts).join("\n")).filter(|text| !text.is_empty()),
        };
        if event.message.is_some() { self.notify(&event, scope).await } else { Ok(None) }
    }

    pub(crate) async fn on_message_complete(&self, reply: &Content, scope: Scope<'_>) {
        let mut event = new_event(HookKind::OnMessageComplete, scope);
        event.message = Some(reply.text());
        event.data = Some(json!({
            "content_block_count": reply.blocks().len(),
            "has_tool_use": reply.tool_uses().next().is_some(),
            "context_management": {"enabled": false, "band": null, "phase": "unknown"},
        }));
        let _ = self.notify(&event, scope).await;
    }

    pub(crate) async fn on_compaction(
        &self,
        summary: &str,
        source: &str,
        message_count: usize,
        scope: Scope<'_>,
    ) {
        let mut event = new_event(HookKind::OnCompaction, scope);
        event.message = Some(summary.to_owned());
        event.data = Some(json!({
            "source": source,
            // The session keeps its id, where Synaps would start a new one.
            "old_session_id": scope.session_id,
            "new_session_id": scope.session_id,
            "message_count": message_count,
        }));
        let _ = self.notify(&event, scope).await;
    }

    pub(crate) fn watches_session_ends(&self) -> bool {
        self.subscriptions
            .to(HookKind::OnSessionEnd, Scope::NONE)
            .is_ok_and(|subscribers| !subscribers.is_empty())
    }

    pub(crate) async fn on_session_end(
        &self,
        transcript: Option<Vec<Arc<Message>>>,
        scope: Scope<'_>,
    ) {
        let mut event = new_event(HookKind::OnSessionEnd, scope);
        event.transcript = transcript;
        let subscribers = self.subscriptions.to(event.kind, scope).unwrap_or_default();
        join_all(subscribers.iter().map(|subscriber| subscriber.consult(&event))).await;
    }

    /// Shows `event` to each hook in turn. Returns what they inject, marked as not the user's.
    async fn notify(
        &self,
        event: &HookEvent,
        scope: Scope<'_>,
    ) -> Result<Option<String>, HostError> {
        let mut actions = Vec::new();
        for subscriber in self.subscriptions.to(event.kind, scope).unwrap_or_default() {
            match subscriber.consult(event).await {
                Ok(HookAction::Block { reason }) => {
                    return Err(HostError::Blocked { id: subscriber.id, reason });
                }
                action => actions.extend(action),
            }
        }
        Ok(injected_context(actions))
    }
}
