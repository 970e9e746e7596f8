use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Content, Ending, Message, ModelId, Role, Usage, extension::ToolOutput};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    #[serde(flatten)]
    pub kind: EventKind,
    pub session_id: String,
    pub turn_id: String,
    /// The event's place in the session's log, from 1. A live-only event has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seq: Option<u64>,
}

impl Event {
    pub fn new(session_id: &str, turn_id: &str, seq: Option<u64>, kind: EventKind) -> Self {
        Self { kind, session_id: session_id.to_owned(), turn_id: turn_id.to_owned(), seq }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum EventKind {
    #[non_exhaustive]
    TurnQueued {
        prompt: Content,
    },
    #[non_exhaustive]
    TurnStarted {},
    /// A session's history is its `message` events, in order.
    #[non_exhaustive]
    Message {
        #[serde(flatten)]
        message: Message,
        #[serde(skip_serializing_if = "Option::is_none")]
        model: Option<ModelId>,
        #[serde(skip_serializing_if = "Option::is_none")]
        stop_reason: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        usage: Option<Usage>,
    },
    #[non_exhaustive]
    ToolStarted {
        call_id: String,
        name: String,
    },
    #[non_exhaustive]
    ToolFinished {
        call_id: String,
        content: Content,
        is_error: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        display: Option<Value>,
    },
    /// What hooks added to the system prompt, for the rest of the session.
    #[non_exhaustive]
    Injected {
        text: String,
    },
    TurnFinished(Ending),
    /// An extension is awaited or left out, or one of its hooks was passed over.
    #[non_exhaustive]
    Notice {
        extension: String,
        message: String,
    },
    #[non_exhaustive]
    TextDelta {
        text: String,
    },
    #[non_exhaustive]
    ThinkingDelta {
        text: String,
    },
    #[non_exhaustive]
    ToolProgress {
        call_id: String,
        message: String,
    },
    /// This subscriber missed live-only events. It misses no stored one.
    #[non_exhaustive]
    Lagged {},
    /// An event from a later release.
    #[serde(other)]
    Unknown,
}

impl EventKind {
    pub fn turn_queued(prompt: Content) -> Self {
        Self::TurnQueued { prompt }
    }

    pub fn turn_started() -> Self {
        Self::TurnStarted {}
    }

    pub fn user_message(content: Content) -> Self {
        let message = Message::new(Role::User, content);
        Self::Message { message, model: None, stop_reason: None, usage: None }
    }

    pub fn assistant_message(model: ModelId, reply: crate::extension::Reply) -> Self {
        Self::Message {
            message: Message::new(Role::Assistant, reply.content),
            model: Some(model),
            stop_reason: reply.stop_reason,
            usage: reply.usage,
        }
    }

    pub fn tool_started(call_id: &str, name: &str) -> Self {
        Self::ToolStarted { call_id: call_id.to_owned(), name: name.to_owned() }
    }

    pub fn tool_finished(call_id: &str, output: ToolOutput) -> Self {
        let ToolOutput { content, is_error, display, .. } = output;
        Self::ToolFinished { call_id: call_id.to_owned(), content, is_error, display }
    }

    pub fn injected(text: String) -> Self {
        Self::Injected { text }
    }

    pub fn notice(extension: &str, message: String) -> Self {
        Self::Notice { extension: extension.to_owned(), message }
    }

    pub fn text_delta(text: String) -> Self {
        Self::TextDelta { text }
    }

    pub fn thinking_delta(text: String) -> Self {
        Self::ThinkingDelta { text }
    }

    pub fn tool_progress(call_id: &str, message: String) -> Self {
        Self::ToolProgress { call_id: call_id.to_owned(), message }
    }

    pub fn lagged() -> Self {
        Self::Lagged {}
    }
}
