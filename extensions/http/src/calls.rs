//! The ids and names of tool calls, on their way to a server and back.

use std::collections::{HashMap, HashSet};

use serde_json::Map;
use sha2::{Digest, Sha256};
use turnhouse_sdk::protocol::{Block, InputFault, extension::ProviderRequest};

/// OpenAI's limits, which are the strictest.
const MAX_ID_BYTES: usize = 40;
const MAX_NAME_BYTES: usize = 64;
/// The host refuses a whole reply that has a longer id or name.
const MAX_STORED_BYTES: usize = 256;

/// A tool's name as every server takes it. It depends on nothing else, so it never changes.
pub fn tool_name(name: &str) -> String {
    fit(name, MAX_NAME_BYTES)
}

/// Ids for a history, which may come from other providers: well-formed, and each used once.
/// An id depends only on those before it, so a longer history starts with the same bytes.
#[derive(Default)]
pub struct OutgoingIds {
    uses: HashMap<String, u32>,
}

impl OutgoingIds {
    pub fn of_call(&mut self, id: &str) -> String {
        *self.uses.entry(id.to_owned()).or_default() += 1;
        self.of_result(id)
    }

    /// A result answers the latest call with its id.
    pub fn of_result(&self, id: &str) -> String {
        match self.uses.get(id) {
            Some(count @ 2..) => fit(&format!("{id}#{count}"), MAX_ID_BYTES),
            _ => fit(id, MAX_ID_BYTES),
        }
    }
}

/// Makes blocks of the calls in the reply to one request.
#[derive(Default)]
pub struct IncomingCalls {
    taken_ids: HashSet<String>,
    real_names: HashMap<String, String>,
}

impl IncomingCalls {
    pub fn new(request: &ProviderRequest) -> Self {
        let earlier = request.messages.iter().flat_map(|message| message.content.tool_uses());
        let names = request.tools.iter().map(|tool| (tool_name(&tool.name), tool.name.clone()));
        Self {
            taken_ids: earlier.map(|call| call.id.clone()).collect(),
            real_names: names.collect(),
        }
    }

    /// `may_be_cut` is for the last block of a reply that was stopped.
    pub fn block(&mut self, id: &str, name: &str, input: &str, may_be_cut: bool) -> Block {
        // Some servers give no id, or `call_0` every time, and the host runs an id only once.
        let id = if is_storable(id) && self.taken_ids.insert(id.to_owned()) {
            id.to_owned()
        } else {
            format!("call_{}", uuid::Uuid::now_v7().simple())
        };
        let name = match self.real_names.get(name) {
            Some(real) => real.clone(),
            None if is_storable(name) => name.to_owned(),
            // No tool has this name, which the model is then told.
            None => tool_name(name),
        };
        let input = match input.trim() {
            "" | "null" if !may_be_cut => Ok(Map::new()),
            json => serde_json::from_str(json),
        };
        match input {
            Ok(input) => Block::tool_use(id, name, input),
            Err(_) if may_be_cut => Block::faulty_tool_use(id, name, InputFault::Cut),
            Err(_) => Block::faulty_tool_use(id, name, InputFault::Malformed),
        }
    }
}

fn is_storable(text: &str) -> bool {
    !text.trim().is_empty() && text.len() <= MAX_STORED_BYTES
}

/// The text itself if it is allowed. Otherwise what is allowed of it, and a hash to keep it apart.
fn fit(text: &str, max_bytes: usize) -> String {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    if (1..=max_bytes).contains(&text.len()) && text.chars().all(is_allowed) {
        return text.to_owned();
    }
    let suffix = format!("_{}", hex::encode(&Sha256::digest(text)[..4]));
    let stem = text.chars().map(|c| if is_allowed(c) { c } else { '_' });
    stem.take(max_bytes - suffix.len()).chain(suffix.chars()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::Value;
    use turnhouse_sdk::protocol::{Content, extension::ToolSpec};

    use super::*;

    #[test]
    fn names_that_need_cleaning_stay_apart_and_come_back() {
        let names = ["a.b", "a_b", "a/b", "é", &"x".repeat(70), &"x".repeat(71)];
        let mut request = ProviderRequest::default();
        request.tools = names.iter().map(|name| ToolSpec::new(*name, "", Value::Null)).collect();
        let mut calls = IncomingCalls::new(&request);
        for name in names {
            let sent = tool_name(name);
            assert_eq!(tool_name(&sent), sent);
            let reply = Content::from(vec![calls.block("id", &sent, "{}", false)]);
            assert_eq!(reply.tool_uses().next().unwrap().name, name);
        }
    }
}
