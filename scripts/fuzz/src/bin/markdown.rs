//! A model's Markdown can be shown at any width, and gives the terminal no orders.
#![no_main]

#[path = "../../../../crates/turnhouse/src/ui/markdown.rs"]
mod markdown;
use turnhouse_client::display as terminal;

libfuzzer_sys::fuzz_target!(|text: &str| {
    console::set_colors_enabled(false);
    assert!(text.is_char_boundary(markdown::last_block(text)));
    for line in markdown::render(text, text.len() % 90) {
        assert!(!line.contains(['\x1b', '\x07', '\u{9b}']), "{line:?}");
    }
});
