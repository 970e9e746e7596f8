//! What a turn has already seen: call ids, and calls that gave the same result.

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, RandomState},
};

use turnhouse_protocol::{
    BlockKind, ErrorCode, ToolUse, TurnError,
    extension::{Reply, ToolOutput},
};

use super::admission::Flaw;

const WARN_AT: u32 = 3;
const END_AT: u32 = 10;

/// A call that the model made.
pub(crate) struct Requested {
    pub(super) call: ToolUse,
    pub(super) flaw: Option<Flaw>,
}

#[derive(Default)]
pub(super) struct SeenIds(HashSet<String>);

/// Finds a model that is going round in circles.
#[derive(Default)]
pub(super) struct Repetitions {
    hasher: RandomState,
    /// By the hash of a tool and an input: the hash of its latest result, and how often it has
    /// given that.
    results: HashMap<u64, (u64, u32)>,
}

/// How often a call has given the same result.
pub(super) struct Repeats(u32);

impl SeenIds {
    /// The reply's calls. A repeated id is changed in the reply, since providers refuse a history
    /// that has one twice.
    pub(super) fn calls_of(&mut self, reply: &mut Reply) -> Vec<Requested> {
        let calls = reply.content.iter_mut().filter_map(|block| match &mut block.kind {
            BlockKind::ToolUse(call) => Some(call),
            _ => None,
        });
        let requested = calls.map(|call| {
            let is_repeat = !self.0.insert(call.id.clone());
            if is_repeat {
                call.id = format!("repeat_{}", uuid::Uuid::now_v7().simple());
            }
            let fault = call.input_fault.take().map(Flaw::Input);
            Requested { call: call.clone(), flaw: is_repeat.then_some(Flaw::RepeatedId).or(fault) }
        });
        requested.collect()
    }
}

impl Repetitions {
    /// Anything new is progress, and starts every count again. Otherwise a test run that fails the
    /// same way after each of ten different edits would pass for a loop.
    pub(super) fn count(&mut self, call: &ToolUse, output: &ToolOutput) -> Repeats {
        // A JSON object's hash does not depend on the order of its keys.
        let key = self.hasher.hash_one((&call.name, &call.input));
        let result = self
            .hasher
            .hash_one((serde_json::to_vec(&output.content).unwrap_or_default(), output.is_error));
        if self.results.get(&key).is_none_or(|(latest, _)| *latest != result) {
            self.results.values_mut().for_each(|(_, count)| *count = 0);
        }
        let (latest, count) = self.results.entry(key).or_default();
        *latest = result;
        *count += 1;
        Repeats(*count)
    }
}

impl Repeats {
    pub(super) fn warning(&self) -> Option<String> {
        let times = self.0;
        (times >= WARN_AT).then(|| {
            format!(
                "Warning: you have repeated this call {times} times with the same result. Try \
                 something else; at {END_AT} the turn ends."
            )
        })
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
