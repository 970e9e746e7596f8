//! Both framings keep their bound, and give the same frames however the bytes arrive.
#![no_main]

use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt};
use turnhouse_rpc::{Frame, FrameReader, Framing};

const MAX_BYTES: usize = 64;

fn frames(bytes: impl AsyncRead + Unpin, framing: Framing) -> Vec<Frame> {
    let mut reader = FrameReader::new(bytes, framing, MAX_BYTES);
    std::iter::from_fn(|| reader.next().now_or_never().unwrap().unwrap()).collect()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (head, tail) = bytes.split_at(bytes.len() / 2);
    for framing in [Framing::Lines, Framing::ContentLength] {
        let whole = frames(bytes, framing);
        assert_eq!(frames(head.chain(tail), framing), whole);
        for frame in whole {
            assert!(!matches!(frame, Frame::Message(body) if body.len() > MAX_BYTES));
        }
    }
});
