//! Random replies, streamed as the different servers would, against the reply itself.

use std::collections::VecDeque;

use futures_util::{FutureExt, stream};
use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};
use serde_json::{Value, json};
use turnhouse_http::{Events, Failure};

use super::Chunks;

const WORDS: &str = "[ a{}\"\\\\\né日]{0,12}";

#[derive(Clone, Debug)]
struct Written {
    thinking: String,
    text: String,
    /// The one argument of each call.
    calls: Vec<String>,
    piece_chars: usize,
    habit: Habit,
    /// Whose piece comes next.
    turns: Vec<Index>,
}

/// How a server tells one call's pieces from another's.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Habit {
    Index,
    IdInEveryPiece,
    IndexIsAlwaysZero,
    NameInEveryPiece,
}

impl Written {
    fn pieces(&self, text: &str) -> Vec<String> {
        text.chars().collect::<Vec<_>>().chunks(self.piece_chars).map(String::from_iter).collect()
    }

    fn call_deltas(&self, at: usize) -> Vec<Value> {
        let delta = |(number, arguments): (usize, String)| {
            let has = |habit| number == 0 || self.habit == habit;
            let index = match self.habit {
                Habit::IdInEveryPiece => None,
                Habit::IndexIsAlwaysZero => Some(0),
                Habit::Index | Habit::NameInEveryPiece => Some(at),
            };
            let id = has(Habit::IdInEveryPiece).then(|| format!("id{at}"));
            let name = has(Habit::NameInEveryPiece).then_some("read");
            let function = json!({"name": name, "arguments": arguments});
            json!({"tool_calls": [{"index": index, "id": id, "function": function}]})
        };
        let arguments = json!({"path": self.calls[at]}).to_string();
        self.pieces(&arguments).into_iter().enumerate().map(delta).collect()
    }

    fn stream(&self) -> Vec<u8> {
        let field = |name: &str, text| {
            self.pieces(text).into_iter().map(|piece| json!({name: piece})).collect::<VecDeque<_>>()
        };
        let mut strands = vec![field("reasoning", &self.thinking), field("content", &self.text)];
        let calls = (0..self.calls.len()).map(|at| self.call_deltas(at));
        let mut deltas = Vec::new();
        if self.habit == Habit::IndexIsAlwaysZero {
            strands.push(calls.flatten().collect());
        } else {
            // Calls begin in their order, and may go on in any.
            for mut call in calls.map(VecDeque::from) {
                deltas.extend(call.pop_front());
                strands.push(call);
            }
        }
        deltas.extend(self.turns.iter().filter_map(|turn| turn.get_mut(&mut strands).pop_front()));
        deltas.extend(strands.into_iter().flatten());
        let choices = deltas.into_iter().map(|delta| json!({"delta": delta}));
        let chunks = choices.chain([json!({"finish_reason": "stop"})]);
        let events = chunks.map(|choice| format!("data: {}\n\n", json!({"choices": [choice]})));
        (events.collect::<String>() + "data: [DONE]\n\n").into()
    }

    fn reply(&self) -> Value {
        let thinking = json!({
            "type": "thinking",
            "thinking": self.thinking,
            "signature": "",
            "provider_data": {"field": "reasoning"},
        });
        let call = |(at, path)| json!({"type": "tool_use", "id": format!("id{at}"), "name": "read", "input": {"path": path}});
        let content = ((!self.thinking.is_empty()).then_some(thinking).into_iter())
            .chain((!self.text.is_empty()).then(|| json!({"type": "text", "text": self.text})))
            .chain(self.calls.iter().enumerate().map(call));
        let stop_reason = if self.calls.is_empty() { "end_turn" } else { "tool_use" };
        json!([content.collect::<Vec<_>>(), stop_reason, self.thinking, self.text])
    }
}

/// The blocks, the stop reason, and the thinking and text that were shown.
fn assemble(bytes: &[u8], chunk_bytes: usize) -> Result<Value, Failure> {
    let reads: Vec<_> = bytes.chunks(chunk_bytes).map(|chunk| Ok(chunk.to_vec())).collect();
    let (mut events, mut chunks) = (Events::new(stream::iter(reads)), Chunks::default());
    let (mut thinking, mut text) = (String::new(), String::new());
    while let Some(delta) = events.advance(&mut chunks).now_or_never().unwrap()? {
        thinking += &delta.thinking;
        text += &delta.text;
    }
    events.finish(chunks).map(|reply| json!([reply.content, reply.stop_reason, thinking, text]))
}

prop_compose! {
    fn written()(
        thinking in WORDS,
        text in WORDS,
        calls in vec(WORDS, 0..4),
        piece_chars in 1..12_usize,
        habit in select(vec![
            Habit::Index, Habit::IdInEveryPiece, Habit::IndexIsAlwaysZero, Habit::NameInEveryPiece,
        ]),
        turns in vec(any::<Index>(), 0..40),
    ) -> Written {
        Written { thinking, text, calls, piece_chars, habit, turns }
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
