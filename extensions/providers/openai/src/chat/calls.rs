//! Tool calls, put together from the pieces in a stream.

use serde::de::IgnoredAny;
use serde_json::{Value, json};
use turnhouse_http::{Failure, IncomingCalls, filled};
use turnhouse_sdk::protocol::Block;

const MAX_CALLS: usize = 1024;

#[derive(Default)]
pub(crate) struct Calls(Vec<Call>);

#[derive(Default)]
struct Call {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
    extra_content: Option<Value>,
}

impl Calls {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A new id starts a new call. Otherwise the index tells which it is, or else it is the last.
    pub(crate) fn add(&mut self, piece: &Value) -> Result<(), Failure> {
        if filled(&piece["type"]).is_some_and(|kind| kind != "function") || !piece.is_object() {
            return Err(Failure::Unreadable("a tool call that is not a function's".into()));
        }
        let (id, index) = (filled(&piece["id"]), piece["index"].as_u64());
        let known = self.0.iter().rposition(|call| {
            id.is_none_or(|id| call.id == id) && (index.is_none() || call.index == index)
        });
        match known.filter(|&at| !self.0[at].is_followed_by(&piece["function"])) {
            Some(at) => self.0[at].add(piece),
            None if self.0.len() == MAX_CALLS => return Err(Failure::TooManyCalls(MAX_CALLS)),
            None => {
                let mut call = Call { index, id: id.unwrap_or_default().into(), ..Call::default() };
                call.add(piece);
                self.0.push(call);
            }
        }
        Ok(())
    }

    /// Gemini wants its signature back on the first call, wherever in the stream it came. Gives it
    /// back if there is no such place for it.
    pub(crate) fn sign(&mut self, extra_content: Value) -> Option<Value> {
        match self.0.first_mut() {
            Some(Call { extra_content: place @ None, .. }) => place.replace(extra_content),
            _ => Some(extra_content),
        }
    }

    pub(crate) fn into_blocks(mut self, mut incoming: IncomingCalls, was_cut: bool) -> Vec<Block> {
        // Some servers send a piece with nothing in it under an index of its own.
        self.0.retain(|call| !call.name.is_empty() || !call.arguments.is_empty());
        let count = self.0.len();
        let block = |(call, number): (Call, usize)| {
            let may_be_cut = was_cut && number == count;
            let mut block = incoming.block(&call.id, &call.name, &call.arguments, may_be_cut);
            block.provider_data = call.extra_content.map(|extra| json!({"extra_content": extra}));
            block
        };
        self.0.into_iter().zip(1..).map(block).collect()
    }
}

impl Call {
    fn add(&mut self, piece: &Value) {
        if let Some(name) = filled(&piece["function"]["name"]) {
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
        let Some(name) = filled(&function["name"]).filter(|_| !self.name.is_empty()) else {
            return false;
        };
        let arguments = &function["arguments"];
        let opens =
            arguments.is_object() || filled(arguments).is_some_and(|it| it.starts_with('{'));
        name != self.name || (opens && serde_json::from_str::<IgnoredAny>(&self.arguments).is_ok())
    }
}
