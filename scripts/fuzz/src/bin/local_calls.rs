//! A local model's reply: what was shown is its text, and its pieces' sizes change nothing.
#![no_main]

#[path = "../../../../extensions/providers/local/src/chat/calls.rs"]
mod calls;

use serde_json::{Value, json};
use turnhouse_sdk::protocol::{Block, extension::ToolSpec};

fn read<'a>(pieces: impl Iterator<Item = &'a str>, cut: bool) -> Vec<Value> {
    let tools = [ToolSpec::new("read", "", json!({}))];
    let mut reader = calls::ReplyReader::new(&tools);
    let shown: String = pieces.map(|piece| reader.push(piece)).collect();
    let (last, blocks) = reader.finish(cut);
    assert_eq!(shown + &last, blocks.iter().filter_map(Block::as_text).collect::<String>());
    let mut blocks: Vec<_> = blocks.iter().map(|block| json!(block)).collect();
    blocks.iter_mut().for_each(|block| block["id"] = Value::Null);
    blocks
}

libfuzzer_sys::fuzz_target!(|reply: &str| {
    let cut = reply.len() % 2 == 0;
    assert_eq!(read(reply.split_inclusive(|_| true), cut), read([reply].into_iter(), cut));
});
