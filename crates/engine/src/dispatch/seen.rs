//! What a turn has already seen: call ids, and calls that gave the same result.

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, RandomState},
};

use turnhouse_protocol::{
    BlockKind, ErrorCode, ToolUse, TurnError,
    extension::{Reply, ToolOutput},
};

use super::{Flaw, Requested};

const WARN_AT: u32 = 3;
const END_AT: u32 = 10;

#[derive(Default)]
pub(crate) struct Seen {
    ids: HashSet<String>,
    hasher: RandomState,
    /// For each tool and input, its latest result and how often it has given that.
    results: HashMap<u64, (u64, u32)>,
}

pub(super) struct Repeats(u32);

impl Seen {
    /// The reply's calls. A repeated id is changed in the reply, since providers refuse a history
    /// that has one twice.
    pub(crate) fn calls_of(&mut self, reply: &mut Reply) -> Vec<Requested> {
        let calls = reply.content.iter_mut().filter_map(|block| match &mut block.kind {
            BlockKind::ToolUse(call) => Some(call),
            _ => None,
        });
        let requested = calls.map(|call| {
            let is_repeat = !self.ids.insert(call.id.clone());
            if is_repeat {
                call.id = format!("repeat_{}", uuid::Uuid::now_v7().simple());
            }
            let fault = call.input_fault.take().map(Flaw::Input);
            Requested { call: call.clone(), flaw: is_repeat.then_some(Flaw::RepeatedId).or(fault) }
        });
        requested.collect()
    }

    /// Anything new is progress, and starts every count again. Otherwise a test run that fails the
    /// same way after each of ten different edits would pass for a loop.
    pub(super) fn repeats(&mut self, call: &ToolUse, output: &ToolOutput) -> Repeats {
        // A JSON object's hash does not depend on the order of its keys.
        let key = self.hasher.hash_one((&call.name, &call.input));
        let result = self
            .hasher
            .hash_one((serde_json::to_vec(&output.content).unwrap_or_default(), output.is_error));
        if self.results.get(&key).is_none_or(|(latest, _)| *latest != result) {
            self.results.values_mut().for_each(|(_, count)| *count = 0);
        }
        let (latest, count) = self.results.entry(key).or_default();
        (*latest, *count) = (result, *count + 1);
        Repeats(*count)
    }
}

impl Repeats {
    pub(super) fn warning(&self) -> Option<String> {
        (self.0 >= WARN_AT).then(|| format!("Warning: you have repeated this call {} times with the same result. Try something else; at {END_AT} the turn ends.", self.0))
    }

    pub(super) fn check(&self) -> Result<(), TurnError> {
        if self.0 < END_AT {
            return Ok(());
        }
        Err(TurnError::new(
            ErrorCode::LoopDetected,
            format!(
                "the model made the same call {END_AT} times with the same result; tell it what to try instead"
            ),
        ))
    }
}
