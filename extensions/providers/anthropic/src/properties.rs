//! Random replies, with their blocks streamed in turns, against the reply itself.

use std::collections::VecDeque;

use futures_util::{FutureExt, stream};
use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};
use serde_json::{Value, json};
use turnhouse_http::{Events, Failure};

use crate::assembly::Blocks;

const WORDS: &str = "[ a{}\"\\\\\né日]{1,12}";

#[derive(Clone, Debug)]
struct Written {
    blocks: Vec<Value>,
    piece_chars: usize,
    /// Whose event comes next.
    turns: Vec<Index>,
}

impl Written {
    fn events_of(&self, index: usize, block: &Value) -> VecDeque<Value> {
        let (mut opening, mut events) = (block.clone(), VecDeque::new());
        for (field, kind, delta_field) in [
            ("text", "text_delta", "text"),
            ("thinking", "thinking_delta", "thinking"),
            ("signature", "signature_delta", "signature"),
            ("input", "input_json_delta", "partial_json"),
        ] {
            let (whole, empty) = match &block[field] {
                Value::Null => continue,
                Value::String(text) => (text.clone(), json!("")),
                input => (input.to_string(), json!({})),
            };
            opening[field] = empty;
            for piece in whole.chars().collect::<Vec<_>>().chunks(self.piece_chars) {
                let delta = json!({"type": kind, delta_field: String::from_iter(piece)});
                events.push_back(
                    json!({"type": "content_block_delta", "index": index, "delta": delta}),
                );
            }
        }
        events.push_front(
            json!({"type": "content_block_start", "index": index, "content_block": opening}),
        );
        events.push_back(json!({"type": "content_block_stop", "index": index}));
        events
    }

    fn stream(&self) -> Vec<u8> {
        let blocks = self.blocks.iter().enumerate();
        let mut strands: Vec<_> = blocks.map(|(at, block)| self.events_of(at, block)).collect();
        strands.push([json!({"type": "ping"}), json!({"type": "later_kind", "index": 0})].into());
        let mut events = vec![json!({"type": "message_start", "message": {}})];
        events.extend(self.turns.iter().filter_map(|turn| turn.get_mut(&mut strands).pop_front()));
        events.extend(strands.into_iter().flatten());
        events.push(json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}}));
        events.push(json!({"type": "message_stop"}));
        events.iter().map(|event| format!("data: {event}\n\n")).collect::<String>().into()
    }

    fn reply(&self) -> Value {
        let bytes = |field| -> usize {
            self.blocks.iter().filter_map(|block| block[field].as_str()).map(str::len).sum()
        };
        let has_call = self.blocks.iter().any(|block| block["type"] == "tool_use");
        json!([
            self.blocks,
            if has_call { "tool_use" } else { "end_turn" },
            bytes("thinking"),
            bytes("text")
        ])
    }
}

/// The blocks, the stop reason, and how much thinking and text was shown.
fn assemble(bytes: &[u8], chunk_bytes: usize) -> Result<Value, Failure> {
    let reads: Vec<_> = bytes.chunks(chunk_bytes).map(|chunk| Ok(chunk.to_vec())).collect();
    let (mut events, mut blocks) = (Events::new(stream::iter(reads)), Blocks::default());
    let (mut thinking, mut text) = (0, 0);
    while let Some(delta) = events.advance(&mut blocks).now_or_never().unwrap()? {
        thinking += delta.thinking.len();
        text += delta.text.len();
    }
    events.finish(blocks).map(|reply| json!([reply.content, reply.stop_reason, thinking, text]))
}

prop_compose! {
    fn written()(
        parts in vec((0..4_u8, WORDS), 0..5),
        piece_chars in 1..12_usize,
        turns in vec(any::<Index>(), 0..40),
    ) -> Written {
        let block = |(at, (kind, words)): (usize, (u8, String))| match kind {
            0 => json!({"type": "text", "text": words}),
            1 => json!({"type": "thinking", "thinking": words, "signature": format!("signed {at}")}),
            2 => json!({"type": "redacted_thinking", "data": words}),
            _ => json!({"type": "tool_use", "id": format!("id{at}"), "name": "read", "input": {"path": words}}),
        };
        Written { blocks: parts.into_iter().enumerate().map(block).collect(), piece_chars, turns }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_reply_is_put_together_as_it_was_written(written in written(), chunk in 1..200_usize) {
        prop_assert_eq!(assemble(&written.stream(), chunk).unwrap(), written.reply());
    }

    #[test]
    fn a_cut_stream_fails_or_has_the_whole_reply(written in written(), cut in any::<Index>()) {
        let bytes = written.stream();
        match assemble(&bytes[..cut.index(bytes.len())], 64) {
            Ok(reply) => prop_assert_eq!(reply, written.reply()),
            Err(failure) => prop_assert!(matches!(failure, Failure::Cut), "{failure}"),
        }
    }
}
