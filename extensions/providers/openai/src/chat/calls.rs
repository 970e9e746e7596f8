//! Tool calls, put together from the pieces in a stream.

use serde::de::IgnoredAny;
use serde_json::{Value, json};
use turnhouse_http::{IncomingCalls, RequestError, non_empty};
use turnhouse_sdk::protocol::Block;

const MAX_CALLS: usize = 1024;

/// The tool calls of one reply, in the order in which they began.
#[derive(Default)]
pub(crate) struct PartialCalls(Vec<PartialCall>);

#[derive(Default)]
struct PartialCall {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
    extra_content: Option<Value>,
}

impl PartialCalls {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a piece to its call. A new id starts a new call; otherwise the index tells which it is,
    /// or else it is the last.
    pub(crate) fn add(&mut self, piece: &Value) -> Result<(), RequestError> {
        if non_empty(&piece["type"]).is_some_and(|kind| kind != "function") || !piece.is_object() {
            return Err(RequestError::Unreadable("a tool call that is not a function's".into()));
        }
        let id = non_empty(&piece["id"]);
        let index = piece["index"].as_u64();
        let known = self.0.iter().rposition(|call| {
            id.is_none_or(|id| call.id == id) && (index.is_none() || call.index == index)
        });
        match known.filter(|&at| !self.0[at].is_followed_by(&piece["function"])) {
            Some(at) => self.0[at].add(piece),
            None if self.0.len() == MAX_CALLS => return Err(RequestError::TooManyCalls(MAX_CALLS)),
            None => {
                let mut call = PartialCall {
                    index,
                    id: id.unwrap_or_default().into(),
                    ..PartialCall::default()
                };
                call.add(piece);
                self.0.push(call);
            }
        }
        Ok(())
    }

    /// Puts Gemini's signature on the first call, where Gemini wants it back, wherever in the
    /// stream it came. Returns it if there is no call, or the first has one.
    pub(crate) fn sign(&mut self, extra_content: Value) -> Option<Value> {
        match self.0.first_mut() {
            Some(first) if first.extra_content.is_none() => {
                first.extra_content = Some(extra_content);
                None
            }
            _ => Some(extra_content),
        }
    }

    pub(crate) fn into_blocks(mut self, mut incoming: IncomingCalls, was_cut: bool) -> Vec<Block> {
        // Some servers send a piece with nothing in it under an index of its own.
        self.0.retain(|call| !call.name.is_empty() || !call.arguments.is_empty());
        let count = self.0.len();
        let block = |(call, number): (PartialCall, usize)| {
            let may_be_cut = was_cut && number == count;
            let mut block = incoming.block(&call.id, &call.name, &call.arguments, may_be_cut);
            block.provider_data = call.extra_content.map(|extra| json!({"extra_content": extra}));
            block
        };
        self.0.into_iter().zip(1..).map(block).collect()
    }
}

impl PartialCall {
    fn add(&mut self, piece: &Value) {
        if let Some(name) = non_empty(&piece["function"]["name"]) {
            name.clone_into(&mut self.name);
        }
        match &piece["function"]["arguments"] {
            Value::String(more) => self.arguments += more,
            Value::Null => {}
            whole => self.arguments = whole.to_string(),
        }
        if piece["extra_content"].is_object() {
            self.extra_content = Some(piece["extra_content"].clone());
        }
    }

    /// Tells two calls apart when neither the id nor the index does. A name alone is not enough,
    /// since some servers repeat it in every piece.
    fn is_followed_by(&self, function: &Value) -> bool {
        let Some(name) = non_empty(&function["name"]).filter(|_| !self.name.is_empty()) else {
            return false;
        };
        let arguments = &function["arguments"];
        let opens =
            arguments.is_object() || non_empty(arguments).is_some_and(|it| it.starts_with('{'));
        name != self.name || (opens && serde_json::from_str::<IgnoredAny>(&self.arguments).is_ok())
    }
}
