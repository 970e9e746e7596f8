//! Both APIs' streams give the same reply, or the same failure, however the bytes arrive.
#![no_main]

// The included files look for each other by these names.
extern crate self as turnhouse_http;

#[path = "../../../../extensions/anthropic/src/assembly.rs"]
mod anthropic;
#[path = "../../../../extensions/openai/src/calls.rs"]
mod calls;
#[path = "../../../../extensions/http/src/events.rs"]
mod events;
#[path = "../../../../extensions/http/src/failure.rs"]
mod failure;
#[path = "../../../../extensions/openai/src/fields.rs"]
mod fields;
#[path = "../../../../extensions/http/src/calls.rs"]
mod incoming;
#[path = "../../../../extensions/openai/src/assembly.rs"]
mod openai;
#[path = "../../../../extensions/openai/src/reasoning.rs"]
mod reasoning;
#[path = "../../../../extensions/http/src/refusal.rs"]
mod refusal;

use events::{Assembly, Delta, Events};
use failure::Failure;
use fields::{filled, items};
use futures_util::{FutureExt, stream};
use incoming::IncomingCalls;
use refusal::Refusal;
use serde_json::{Value, json};

fn assemble<A: Assembly + Default>(bytes: &[u8], chunk_bytes: usize) -> Result<Value, Failure> {
    let chunks: Vec<_> = bytes.chunks(chunk_bytes).map(|chunk| Ok(chunk.to_vec())).collect();
    let (mut events, mut assembly) = (Events::new(stream::iter(chunks)), A::default());
    while events.advance(&mut assembly).now_or_never().unwrap()?.is_some() {}
    let mut reply = json!(events.finish(assembly)?);
    // A call with no id of its own gets a random one.
    reply["content"].as_array_mut().unwrap().iter_mut().for_each(|block| block["id"] = Value::Null);
    Ok(reply)
}

fn compare<A: Assembly + Default>(bytes: &[u8]) {
    let outcome = |size| assemble::<A>(bytes, size).map_err(|failure| failure.to_string());
    assert_eq!(outcome(1 + bytes.len() % 61), outcome(usize::MAX));
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    compare::<openai::Chunks>(bytes);
    compare::<anthropic::Blocks>(bytes);
});
