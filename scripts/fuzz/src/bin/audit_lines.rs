//! The audit log's lines are the same read forwards, read backwards, and split.
#![no_main]

#[path = "../../../../crates/gate/src/audit/lines.rs"]
mod lines;

use std::{io::Write, iter::from_fn};

const CHUNK_BYTES: usize = 16 * 1024;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // The padding puts the edge of a chunk in the middle of the input.
    let padding = vec![b'x'; CHUNK_BYTES.saturating_sub(bytes.len() * 3 / 2)];
    let log = [bytes, &padding, bytes].concat();
    let pieces: Vec<_> = log.split(|byte| *byte == b'\n').collect();

    let (mut unread, mut joined) = (&log[..], Vec::new());
    for (line, piece) in from_fn(|| lines::read_line(&mut unread).unwrap()).zip(&pieces) {
        assert_eq!(line.text, *piece);
        joined.extend(line.text.into_iter().chain(line.has_newline.then_some(b'\n')));
    }
    assert_eq!(joined, log);

    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&log).unwrap();
    let (mut backwards, mut end) = (lines::Backwards::new(&file, log.len() as u64), log.len());
    for piece in pieces.into_iter().rev() {
        let start = end - piece.len();
        assert_eq!(backwards.next().unwrap(), Some((start as u64, piece.to_vec())));
        end = start.saturating_sub(1);
    }
    assert_eq!(backwards.next().unwrap(), None);
});
