//! What the gateway needs of each API that it serves.

use serde_json::Value;
use turnhouse_protocol::{Block, BlockKind, WireApi, api::ModelEnding, extension::StopReason};

use crate::{
    error::{ApiError, Dialect},
    request::{Draft, Object},
};

/// An API. Its value is the state of one reply, which it writes as the events of a stream.
pub(crate) trait Api: Sized + Send + 'static {
    const WIRE: WireApi;
    const DIALECT: Dialect = Dialect::OpenAi;
    /// The data that follows a stream's last event. Events that have none are named by their `type`.
    const DONE: Option<&str> = None;

    /// Reads all of a request but `model` and `stream`.
    fn read(body: &Object<'_>, draft: &mut Draft) -> Result<Self, ApiError>;

    /// Whether an item of a request's history is one that only a translation would have written.
    /// No server would take it back.
    fn is_ours(_item: &Value) -> bool {
        false
    }

    /// The events that come before the first piece. `model` is as the caller named it.
    fn open(&mut self, model: &str, call_id: &str) -> Vec<Value>;

    fn write(&mut self, piece: Piece<'_>) -> Vec<Value>;

    fn close(&mut self, ending: &ModelEnding) -> Vec<Value>;

    /// The event that ends a stream which has failed.
    fn fail(&mut self, error: &ApiError) -> Value {
        error.body(Self::DIALECT)
    }

    /// Says what becomes of a server's own event, and gives it the caller's name for the model.
    fn relay(&mut self, event: &mut Value, model: &str) -> Relay;

    /// The body that stands for a whole stream, whether that is ours or a server's.
    fn fold(events: Vec<Value>) -> Value;
}

/// A piece of a reply.
pub(crate) enum Piece<'a> {
    Text(&'a str),
    Thinking(&'a str),
    /// A tool call, or what else a reply has that is not streamed. Thinking comes here too, once
    /// its text has been written, for its signature.
    Block(&'a Block),
}

#[derive(PartialEq)]
pub(crate) enum Relay {
    Now,
    /// It ends the stream, so it waits until the call's outcome is on record.
    Last,
    Never,
}

/// Why a reply ended, as far as all three APIs tell apart.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Finish {
    Complete,
    ToolCalls,
    Cut,
    Refusal,
}

impl Finish {
    pub(crate) fn of(ending: &ModelEnding) -> Self {
        let is_call = |block: &Block| matches!(block.kind, BlockKind::ToolUse(_));
        match StopReason::of(ending.stop_reason.as_deref()) {
            StopReason::Cut => Self::Cut,
            StopReason::Refusal => Self::Refusal,
            _ if ending.content.iter().any(is_call) => Self::ToolCalls,
            _ => Self::Complete,
        }
    }
}

/// Puts `model` in place of the server's name for it, where an object has one.
pub(crate) fn rename_model(object: Option<&mut Value>, model: &str) {
    if let Some(name) = object.and_then(|object| object.get_mut("model")) {
        *name = model.into();
    }
}

/// Adds to a string, which may be missing or null.
pub(crate) fn append(text: &mut Value, more: &str) {
    match text {
        Value::String(text) => *text += more,
        _ => *text = more.into(),
    }
}
