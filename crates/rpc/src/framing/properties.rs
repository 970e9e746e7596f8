//! Random streams, cut into random reads, against what was written into them.

use std::collections::VecDeque;

use futures_util::{FutureExt, stream};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use tokio_util::io::StreamReader;

use super::*;

const MAX_BYTES: usize = 40;

/// Stops where a peer does: at a sized frame that is too large.
fn read(framing: Framing, mut input: &[u8], sizes: &[usize]) -> Vec<Frame> {
    let mut reads = Vec::new();
    for size in sizes.iter().cycle() {
        let Some(piece) = input.split_off(..input.len().min(*size)).filter(|it| !it.is_empty())
        else {
            break;
        };
        reads.push(io::Result::Ok(VecDeque::from(piece.to_vec())));
    }
    let mut reader = FrameReader::new(StreamReader::new(stream::iter(reads)), framing, MAX_BYTES);
    let mut frames = Vec::new();
    while let Some(frame) = reader.next().now_or_never().unwrap().unwrap() {
        frames.push(frame);
        if framing == Framing::ContentLength && frames.last() == Some(&Frame::Oversized) {
            break;
        }
    }
    frames
}

fn sizes() -> impl Strategy<Value = Vec<usize>> {
    vec(prop_oneof![1..8_usize, 1..3000_usize], 1..6)
}

/// Bytes that are rich in what the framing looks for.
fn bytes(pieces: usize) -> impl Strategy<Value = Vec<u8>> {
    let known = ["\n", "\r\n", " ", "{}", "日", "Content-Length: 2", "0123456789"];
    let piece = prop_oneof![select(known.to_vec()).prop_map(Vec::from), vec(any::<u8>(), 0..4)];
    vec(piece, 0..pieces).prop_map(|pieces| pieces.concat())
}

fn body() -> impl Strategy<Value = Vec<u8>> {
    bytes(10).prop_map(|body| body.into_iter().take(MAX_BYTES).collect())
}

/// A `print` of any length, which may lack its newline.
fn stray() -> impl Strategy<Value = (usize, &'static str)> {
    (prop_oneof![0..4_usize, 990..1030_usize, 2000..2100_usize], select(vec!["", "\n", "\r\n"]))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn lines_are_what_splitting_at_newlines_gives(input in bytes(60), sizes in sizes()) {
        let frame = |line: &[u8]| match line {
            _ if line.len() > MAX_BYTES => Some(Frame::Oversized),
            _ if line.trim_ascii().is_empty() => None,
            _ => Some(Frame::Message(line.to_vec())),
        };
        let expected: Vec<_> = input.split(|byte| *byte == b'\n').filter_map(frame).collect();
        prop_assert_eq!(read(Framing::Lines, &input, &sizes), expected);
    }

    #[test]
    fn sized_messages_survive_any_prints_between_them(
        parts in vec((stray(), body()), 0..6),
        sizes in sizes(),
    ) {
        let (mut input, mut expected) = (Vec::new(), Vec::new());
        for ((length, end), body) in parts {
            input.extend(("x".repeat(length) + end).bytes());
            Framing::ContentLength.encode(&body, &mut input);
            expected.extend((length > 0).then(|| Frame::Stray(Vec::new())));
            expected.push(Frame::Message(body));
        }
        let mut frames = read(Framing::ContentLength, &input, &sizes);
        for frame in &mut frames {
            if let Frame::Stray(text) = frame {
                prop_assert!(text.len() <= MAX_HEADER_LINE_BYTES);
                text.retain(|byte| *byte != b'x');
            }
        }
        prop_assert_eq!(frames, expected);
    }

    #[test]
    fn a_cut_stream_gives_the_messages_that_were_whole(
        bodies in vec(body(), 1..6),
        cut in any::<prop::sample::Index>(),
        sizes in sizes(),
    ) {
        let (mut input, mut ends) = (Vec::new(), Vec::new());
        for body in &bodies {
            Framing::ContentLength.encode(body, &mut input);
            // An empty body is whole as soon as the blank line has begun.
            ends.push(input.len() - usize::from(body.is_empty()));
        }
        let cut = cut.index(input.len() + 1);
        let whole = bodies.into_iter().zip(ends).filter(|(_, end)| *end <= cut);
        let expected: Vec<_> = whole.map(|(body, _)| Frame::Message(body)).collect();
        let mut frames = read(Framing::ContentLength, &input[..cut], &sizes);
        frames.pop_if(|last| matches!(last, Frame::Stray(_)));
        prop_assert_eq!(frames, expected);
    }

    #[test]
    fn noise_reads_the_same_however_it_arrives(input in bytes(60), sizes in sizes()) {
        let at_once = read(Framing::ContentLength, &input, &[usize::MAX]);
        prop_assert_eq!(read(Framing::ContentLength, &input, &sizes), at_once);
    }
}
