//! Each API's stream gives the same reply, or the same failure, however the bytes arrive.
#![no_main]

// The included files look for each other by the names `calls`, `reasoning` and `usage`.
#[path = "../../../../extensions/providers/anthropic/src/assembly.rs"]
mod anthropic;
#[path = "../../../../extensions/providers/openai/src/chat/calls.rs"]
mod calls;
#[path = "../../../../extensions/providers/openai/src/chat/assembly.rs"]
mod chat;
#[path = "../../../../extensions/providers/openai/src/ollama/assembly.rs"]
mod ollama;
#[path = "../../../../extensions/providers/openai/src/chat/reasoning.rs"]
mod reasoning;
#[path = "../../../../extensions/providers/openai/src/responses/assembly.rs"]
mod responses;
#[path = "../../../../extensions/providers/openai/src/usage.rs"]
mod usage;

use std::io::Cursor;

use futures_util::{FutureExt, stream};
use serde_json::{Value, json};
use turnhouse_http::{Assembly, Events, Failure, Framing};

fn assemble<A: Assembly + Default>(
    bytes: &[u8],
    chunk_bytes: usize,
    framing: Framing,
) -> Result<Value, Failure> {
    let chunks = bytes.chunks(chunk_bytes).map(<[u8]>::to_vec).collect::<Vec<_>>().into_iter();
    let mut events = match framing {
        Framing::Sse => Events::new(stream::iter(chunks.map(Ok))),
        Framing::Lines => Events::from_lines(stream::iter(chunks.map(Cursor::new).map(Ok))),
    };
    let mut assembly = A::default();
    while events.advance(&mut assembly).now_or_never().unwrap()?.is_some() {}
    let mut reply = json!(events.finish(assembly)?);
    // A call with no id of its own gets a random one.
    reply["content"].as_array_mut().unwrap().iter_mut().for_each(|block| block["id"] = Value::Null);
    Ok(reply)
}

fn compare<A: Assembly + Default>(bytes: &[u8], framing: Framing) {
    let outcome = |size| assemble::<A>(bytes, size, framing).map_err(|failure| failure.to_string());
    assert_eq!(outcome(1 + bytes.len() % 61), outcome(usize::MAX));
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    compare::<chat::Chunks>(bytes, Framing::Sse);
    compare::<responses::Items>(bytes, Framing::Sse);
    compare::<anthropic::Blocks>(bytes, Framing::Sse);
    compare::<ollama::Lines>(bytes, Framing::Lines);
});
