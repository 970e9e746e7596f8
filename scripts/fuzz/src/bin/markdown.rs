//! A model's Markdown can be shown at any width, and gives the terminal no orders.
#![no_main]

#[path = "../../../../crates/turnhouse/src/ui/markdown.rs"]
mod markdown;
use turnhouse_client::display as terminal;

libfuzzer_sys::fuzz_target!(|text: &str| {
    assert!(text.is_char_boundary(markdown::last_block(text)));
    for line in markdown::render(text, text.len() % 90) {
        // Its own styles are bold, dim, italic, underlined, struck out and cyan.
        let is_a_style = |it: &str| {
            ["[0m", "[1m", "[2m", "[3m", "[4m", "[9m", "[36m"]
                .iter()
                .any(|code| it.starts_with(code))
        };
        assert!(
            line.split('\x1b').skip(1).all(is_a_style) && !line.contains(['\x07', '\u{9b}']),
            "{line:?}"
        );
    }
});
