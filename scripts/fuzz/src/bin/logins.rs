//! Each login that is found in a text ends at an `@`, and only those are taken out.
#![no_main]

use turnhouse_home::logins;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let found = Vec::from_iter(logins::find(text));
    assert!(found.iter().all(|login| text[login.end..].starts_with('@')));
    let removed: usize = found.iter().map(|login| login.len() + 1).sum();
    assert_eq!(logins::remove(text).len(), text.len() - removed);
});
