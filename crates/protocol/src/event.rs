use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    Content, Cost, Ending, Message, ModelId, Rewind, Role, Source, TurnError, TurnStatus, Usage,
    api::Decision, extension::ToolOutput,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Event {
    #[serde(flatten)]
    pub kind: EventKind,
    pub session_id: String,
    pub turn_id: String,
    /// The event's place in the session's log, from 1. A live-only event has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seq: Option<u64>,
    /// When it was stored, in milliseconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at_ms: Option<u64>,
}

impl Event {
    pub fn new(session_id: &str, turn_id: &str, seq: Option<u64>, kind: EventKind) -> Self {
        Self {
            kind,
            session_id: session_id.to_owned(),
            turn_id: turn_id.to_owned(),
            seq,
            at_ms: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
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
        #[serde(skip_serializing_if = "Option::is_none")]
        cost: Option<f64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        currency: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        cost_source: Option<Source>,
        /// The model stood in for the turn's own, and does not become the session's.
        #[serde(default, skip_serializing_if = "crate::is_false")]
        fallback: bool,
        /// How many tokens the model takes, if that is known.
        #[serde(skip_serializing_if = "Option::is_none")]
        context_window: Option<u64>,
    },
    /// A call that is paid for, but whose reply does not join the history: the provider refused or
    /// abandoned it, or it only tested what the provider accepts.
    #[non_exhaustive]
    ReplyDiscarded {
        model: ModelId,
        usage: Usage,
        #[serde(flatten)]
        cost: Option<Cost>,
    },
    /// A provider call failed and is made again. Discard this round's deltas.
    Retrying(Retry),
    Compacted(Compaction),
    /// Its lists have at most 200 paths each.
    Rewound(Rewind),
    /// A folder's instructions for the model, which join the message before this event.
    #[non_exhaustive]
    Instructed {
        path: String,
        text: String,
    },
    /// Tools that a search has found, and that are on offer from now on.
    #[non_exhaustive]
    ToolsFound {
        names: Vec<String>,
    },
    #[non_exhaustive]
    ToolStarted {
        call_id: String,
        name: String,
    },
    /// A call of one of the session's `client_tools` waits for `tool.result`.
    #[non_exhaustive]
    ToolRequested {
        call_id: String,
        name: String,
        input: Map<String, Value>,
    },
    /// A tool has reported tokens that it spent on a model of its own. They count toward the turn's.
    #[non_exhaustive]
    ToolUsage {
        call_id: String,
        usage: Usage,
    },
    #[non_exhaustive]
    ToolFinished {
        call_id: String,
        content: Content,
        is_error: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        display: Option<Value>,
    },
    /// A prompt that joins the history before the next round.
    #[non_exhaustive]
    Steered {
        prompt: Content,
    },
    /// A staged task enters a stage. `revision` counts how often the work has been sent back.
    #[non_exhaustive]
    Stage {
        name: String,
        revision: u8,
    },
    ChildStarted(ChildTurn),
    ChildFinished(ChildEnding),
    ApprovalRequested(ApprovalRequest),
    #[non_exhaustive]
    ApprovalAnswered {
        approval_id: String,
        decision: Decision,
        decided_by: String,
        /// What an `allow_session` allows.
        #[serde(skip_serializing_if = "Option::is_none")]
        covers: Option<String>,
        /// The `allow` rules that hold for the rest of the session.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        rules: Vec<String>,
        /// What the user said with a refusal.
        #[serde(skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
    },
    /// What hooks added to the system prompt, for the rest of the session.
    #[non_exhaustive]
    Injected {
        text: String,
    },
    TurnFinished(Ending),
    /// Something about an extension that the user should know, such as that it is left out.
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
        #[serde(skip_serializing_if = "Option::is_none")]
        nested: Option<NestedProgress>,
    },
    /// What a provider is doing before it can reply, such as a download. The counts are bytes.
    #[non_exhaustive]
    ModelProgress {
        task: String,
        done: u64,
        total: u64,
    },
    /// This subscriber missed live-only events. It misses no stored one.
    #[non_exhaustive]
    Lagged {
        /// The deltas that follow begin at the start of the reply, so nothing of it is missing.
        #[serde(default, skip_serializing_if = "crate::is_false")]
        replays: bool,
    },
    /// It stands for a stored event that can no longer be read. Its `turn_id` is empty.
    #[non_exhaustive]
    Damaged {},
    /// An event from a later release.
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ApprovalRequest {
    pub approval_id: String,
    pub call_id: String,
    pub name: String,
    /// As it will run, after any hook has changed it.
    pub input: Map<String, Value>,
    /// The file that the input's path leads to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<PathBuf>,
    /// The size of the file that a `write` would replace, if that is on this machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaces_bytes: Option<u64>,
    /// What a `write`, an `edit` or a `delete` would change, as a unified diff.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
    /// The `allow` rules that would spare the user this question and those like it, such as for a
    /// command's prefix.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<String>,
    /// The rule or the hook's question that calls for it, if it is not the session's mode.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The call that made this one, or that started the agent which did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_id: Option<String>,
    /// The child agent that asks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub child_session_id: Option<String>,
    /// It is no tool call: a running command wants a `network` host or a `path`.
    #[serde(default, skip_serializing_if = "crate::is_false")]
    pub widens: bool,
    /// Further hosts, as `HOST:PORT`, that the answer holds for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also: Vec<String>,
    /// The folder that an answer of `allow_project` holds for. Without it, that answer is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<PathBuf>,
    /// It is no request to run: the running tool `name` has this question for the user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub question: Option<crate::extension::AskUser>,
}

/// A child agent's turn, which is in a session of its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ChildTurn {
    pub child_session_id: String,
    pub child_turn_id: String,
    /// The `agent` or `workflow` call that started it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ChildEnding {
    #[serde(flatten)]
    pub child: ChildTurn,
    pub status: TurnStatus,
    /// What it and its own children add to this turn's.
    pub usage: Usage,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    /// Of `cost`. Absent if the config has prices and names no `currency`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub currency: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<TurnError>,
    /// It is a step that an earlier run finished, so it has no `child_started` and adds nothing.
    #[serde(default, skip_serializing_if = "crate::is_false")]
    pub kept: bool,
}

impl ChildEnding {
    pub fn new(child: ChildTurn, ending: &Ending) -> Self {
        let Ending { status, usage, cost, .. } = *ending;
        let (currency, error) = (ending.currency.clone(), ending.error.clone());
        Self { child, status, usage, cost, currency, error, kept: false }
    }

    pub fn kept(child: ChildTurn) -> Self {
        Self { kept: true, ..Self::new(child, &Ending::default()) }
    }
}

/// A call that a tool made. It holds none of its input or output.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NestedProgress {
    pub call_id: String,
    pub parent_id: String,
    pub name: String,
    pub phase: Phase,
    /// How many calls have been started, and have ended, beneath the model's.
    pub started: usize,
    pub ended: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Phase {
    Finished,
    Failed,
    #[default]
    #[serde(other)]
    Started,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Retry {
    /// The number of the attempt that comes next, from 2.
    pub attempt: u32,
    pub delay_ms: u64,
    /// The model that is asked next: the same, or a fallback.
    pub model: ModelId,
    pub error: TurnError,
    /// The thinking blocks so far are sent to no model again.
    #[serde(default, skip_serializing_if = "crate::is_false")]
    pub drops_thinking: bool,
}

impl Retry {
    pub fn new(attempt: u32, model: ModelId, error: TurnError) -> Self {
        Self { attempt, delay_ms: 0, model, error, drops_thinking: false }
    }
}

/// From here on, models are sent a summary in place of the older messages, which stay stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Compaction {
    /// It takes the place of any earlier summary.
    pub summary: String,
    pub source: SummarySource,
    /// How many of the newest messages are still sent.
    pub kept: usize,
    /// The turn's prompt is still sent too. It was this many messages from the end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pinned: Option<usize>,
    /// Estimates of the history's size.
    pub tokens_before: u64,
    pub tokens_after: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    /// Of `cost`. Absent if the config has prices and names no `currency`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub currency: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SummarySource {
    Model,
    /// Pieces of the messages, for when the model gave no summary.
    #[default]
    #[serde(other)]
    Excerpts,
}

impl EventKind {
    pub fn steered(prompt: Content) -> Self {
        Self::Steered { prompt }
    }

    pub fn approval_answered(
        approval_id: &str,
        decision: Decision,
        decided_by: &str,
        covers: Option<String>,
    ) -> Self {
        Self::ApprovalAnswered {
            approval_id: approval_id.to_owned(),
            decision,
            decided_by: decided_by.to_owned(),
            covers,
            rules: Vec::new(),
            reason: None,
        }
    }

    /// An answer with its rules and its reason. Any other event stays as it is.
    pub fn explained(mut self, allowed: Vec<String>, said: Option<String>) -> Self {
        if let Self::ApprovalAnswered { rules, reason, .. } = &mut self {
            *rules = allowed;
            *reason = said;
        }
        self
    }

    /// A message with its model's context window. Any other event stays as it is.
    pub fn in_window(mut self, tokens: Option<u64>) -> Self {
        if let Self::Message { context_window, .. } = &mut self {
            *context_window = tokens;
        }
        self
    }

    pub fn instructed(path: String, text: String) -> Self {
        Self::Instructed { path, text }
    }

    pub fn tools_found(names: Vec<String>) -> Self {
        Self::ToolsFound { names }
    }

    pub fn turn_queued(prompt: Content) -> Self {
        Self::TurnQueued { prompt }
    }

    pub fn stage(name: &str, revision: u8) -> Self {
        Self::Stage { name: name.to_owned(), revision }
    }

    pub fn turn_started() -> Self {
        Self::TurnStarted {}
    }

    pub fn user_message(content: Content) -> Self {
        Self::message(Message::new(Role::User, content))
    }

    /// One that no model call stands behind.
    pub fn message(message: Message) -> Self {
        Self::Message {
            message,
            model: None,
            stop_reason: None,
            usage: None,
            cost: None,
            currency: None,
            cost_source: None,
            fallback: false,
            context_window: None,
        }
    }

    pub fn assistant_message(
        model: ModelId,
        reply: crate::extension::Reply,
        cost: Option<f64>,
        fallback: bool,
    ) -> Self {
        Self::Message {
            message: Message::new(Role::Assistant, reply.content),
            model: Some(model),
            stop_reason: reply.stop_reason,
            usage: reply.usage,
            cost,
            currency: None,
            cost_source: None,
            fallback,
            context_window: None,
        }
    }

    /// A message with its cost. Any other event stays as it is.
    pub fn costing(mut self, paid: Option<Cost>) -> Self {
        if let (Self::Message { cost, currency, cost_source, .. }, Some(paid)) = (&mut self, paid) {
            *cost = Some(paid.amount);
            *currency = paid.currency;
            *cost_source = Some(paid.source);
        }
        self
    }

    pub fn reply_discarded(model: ModelId, usage: Usage, cost: Option<Cost>) -> Self {
        Self::ReplyDiscarded { model, usage, cost }
    }

    pub fn tool_started(call_id: &str, name: &str) -> Self {
        Self::ToolStarted { call_id: call_id.to_owned(), name: name.to_owned() }
    }

    pub fn tool_usage(call_id: &str, usage: Usage) -> Self {
        Self::ToolUsage { call_id: call_id.to_owned(), usage }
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
        Self::ToolProgress { call_id: call_id.to_owned(), message, nested: None }
    }

    /// `call_id` is that of the model's call.
    pub fn nested_progress(call_id: &str, nested: NestedProgress) -> Self {
        let phase = match nested.phase {
            Phase::Started => "started",
            Phase::Finished => "finished",
            Phase::Failed => "failed",
        };
        let message =
            format!("{} {phase} ({} of {} ended)", nested.name, nested.ended, nested.started);
        Self::ToolProgress { call_id: call_id.to_owned(), message, nested: Some(nested) }
    }

    pub fn model_progress(task: String, done: u64, total: u64) -> Self {
        Self::ModelProgress { task, done, total }
    }

    pub fn damaged() -> Self {
        Self::Damaged {}
    }

    pub fn lagged() -> Self {
        Self::Lagged { replays: false }
    }

    pub fn replaying() -> Self {
        Self::Lagged { replays: true }
    }

    pub fn tool_requested(call_id: &str, name: &str, input: Map<String, Value>) -> Self {
        Self::ToolRequested { call_id: call_id.to_owned(), name: name.to_owned(), input }
    }
}
