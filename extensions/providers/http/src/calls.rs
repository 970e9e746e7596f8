//! Tool calls, on their way to a server and back.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use serde_json::Map;
use turnhouse_sdk::protocol::{Block, InputFault, extension::ProviderRequest};

use crate::{Toolset, names};

/// The host refuses a whole reply that has a longer id or name.
const MAX_STORED_BYTES: usize = 256;

/// Ids for a history, which may come from other providers: well-formed, and each used once.
/// An id depends only on those before it, so a longer history starts with the same bytes.
pub struct OutgoingIds {
    uses: HashMap<String, u32>,
    fit: fn(&str) -> String,
}

impl Default for OutgoingIds {
    fn default() -> Self {
        Self { uses: HashMap::new(), fit: names::call_id }
    }
}

impl OutgoingIds {
    /// In the only form that Mistral's models take.
    pub fn short() -> Self {
        Self { fit: names::short_call_id, ..Self::default() }
    }

    pub fn of_call(&mut self, id: &str) -> String {
        *self.uses.entry(id.to_owned()).or_default() += 1;
        self.of_result(id)
    }

    /// A result answers the latest call with its id.
    pub fn of_result(&self, id: &str) -> String {
        match self.uses.get(id) {
            Some(count @ 2..) => (self.fit)(&format!("{id}#{count}")),
            _ => (self.fit)(id),
        }
    }
}

/// Makes blocks of the calls in the reply to one request.
#[derive(Default)]
pub struct IncomingCalls {
    taken_ids: HashSet<String>,
    tools: Arc<Toolset>,
}

impl IncomingCalls {
    pub fn new(request: &ProviderRequest, tools: Arc<Toolset>) -> Self {
        let earlier = request.messages.iter().flat_map(|message| message.content.tool_uses());
        Self { taken_ids: earlier.map(|call| call.id.clone()).collect(), tools }
    }

    /// `may_be_cut` is for the last block of a reply that was stopped.
    pub fn block(&mut self, id: &str, name: &str, input: &str, may_be_cut: bool) -> Block {
        // Some servers give no id, or `call_0` every time, and the host runs an id only once.
        let id = if is_storable(id) && self.taken_ids.insert(id.to_owned()) {
            id.to_owned()
        } else {
            format!("call_{}", uuid::Uuid::now_v7().simple())
        };
        let tool = self.tools.sent_as(name);
        let name = match tool {
            Some(tool) => tool.real_name().to_owned(),
            None if is_storable(name) => name.to_owned(),
            // No tool has this name, which the model is then told.
            None => names::tool(name),
        };
        let input = match input.trim() {
            "" | "null" if !may_be_cut => Ok(Map::new()),
            json => serde_json::from_str(json),
        };
        match input {
            Ok(mut input) => {
                tool.inspect(|tool| tool.restore(&mut input));
                Block::tool_use(id, name, input)
            }
            Err(_) if may_be_cut => Block::faulty_tool_use(id, name, InputFault::Cut),
            Err(_) => Block::faulty_tool_use(id, name, InputFault::Malformed),
        }
    }
}

fn is_storable(text: &str) -> bool {
    !text.trim().is_empty() && text.len() <= MAX_STORED_BYTES
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use turnhouse_sdk::protocol::{Content, ToolUse, extension::ToolSpec};

    use super::*;
    use crate::schema::Style;

    #[test]
    fn names_that_need_cleaning_stay_apart_and_come_back() {
        let names = ["a.b", "a_b", "a/b", "é", "1a", "_1a", &"x".repeat(70), &"x".repeat(71)];
        let schema = json!({"properties": {"rows": {"items": {"properties": {"$top": {}}}}}});
        let specs: Vec<_> =
            names.iter().map(|name| ToolSpec::new(*name, "", schema.clone())).collect();
        let tools = Arc::new(Toolset::new(&specs, Style::Standard));
        let mut calls = IncomingCalls::new(&ProviderRequest::default(), tools.clone());
        for name in names {
            let input = json!({"rows": [{"$top": 1, "a b": 2}]}).as_object().unwrap().clone();
            let call = ToolUse::new(name, name, input);
            let (sent, input) = tools.replayed(&call);
            let input = json!(input).to_string();
            assert_eq!(names::tool(&sent), sent);
            assert!(!input.contains('$'));
            let reply = Content::from(vec![calls.block(name, &sent, &input, false)]);
            assert_eq!(reply.tool_uses().next(), Some(&call));
        }
    }
}
