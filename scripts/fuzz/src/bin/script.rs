//! The `script` provider's language: no round is empty, and a step in front changes no other.
#![no_main]

#[path = "../../../../extensions/providers/script/src/parse.rs"]
mod parse;

libfuzzer_sys::fuzz_target!(|line: &str| {
    let longer = parse::script(&format!("model ;; {line}"));
    match parse::script(line) {
        Ok(rounds) => {
            assert!(rounds.iter().all(|steps| !steps.is_empty()));
            assert_eq!(longer.unwrap()[1..], rounds);
        }
        Err(_) => assert!(longer.is_err()),
    }
});
