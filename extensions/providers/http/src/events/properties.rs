//! Events written in every way that the format allows, and cut into random chunks.

use futures_util::FutureExt;
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use super::*;

fn read(mut bytes: &[u8], sizes: &[usize]) -> Vec<String> {
    let chunk = |size: &usize| bytes.split_off(..bytes.len().min(*size));
    let chunks = sizes.iter().cycle().map_while(chunk).take_while(|chunk| !chunk.is_empty());
    let mut events =
        Events::new(stream::iter(chunks.map(|it| Ok(it.to_vec())).collect::<Vec<_>>()));
    std::iter::from_fn(|| events.next_data().now_or_never().unwrap().unwrap()).collect()
}

fn sizes() -> impl Strategy<Value = Vec<usize>> {
    vec(1..24_usize, 1..6)
}

/// The lines of an event's data, each after a line that means nothing to us, or none.
fn event() -> impl Strategy<Value = Vec<(Option<&'static str>, String)>> {
    let other = select(vec![": ping", ":", "event: delta", "id: 7", "retry: 10", "odd: data: x"]);
    vec((prop::option::of(other), "[a:{é日\u{feff}][ a:{é日\u{feff}]{0,6}"), 1..4)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn each_event_gives_its_data(
        events in vec(event(), 1..5),
        mark in select(vec!["", "\u{feff}"]),
        field in select(vec!["data:", "data: "]),
        end in select(vec!["\n", "\r\n", "\r"]),
        last_is_closed in any::<bool>(),
        sizes in sizes(),
    ) {
        let line = |(other, data): &(Option<&str>, String)| {
            other.map(|other| other.to_owned() + end).unwrap_or_default() + field + data + end
        };
        let written: Vec<String> = events.iter().map(|it| it.iter().map(line).collect()).collect();
        let text = mark.to_owned() + &written.join(end) + if last_is_closed { end } else { "" };
        let data = |lines: Vec<(_, String)>| {
            lines.into_iter().map(|(_, data)| data).collect::<Vec<_>>().join("\n")
        };
        let expected: Vec<_> = events.into_iter().map(data).collect();
        prop_assert_eq!(read(text.as_bytes(), &sizes), expected);
    }

    #[test]
    fn noise_reads_the_same_however_it_arrives(
        pieces in vec(select(vec![
            &b"data:"[..], b"a", b"\n", b"\r", b":", b"\xef\xbb\xbf", b"\xe6\x97", b"\xa5", b"\xff",
        ]), 0..40),
        sizes in sizes(),
    ) {
        let bytes = pieces.concat();
        prop_assert_eq!(read(&bytes, &sizes), read(&bytes, &[usize::MAX]));
    }
}
