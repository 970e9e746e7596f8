//! An id that is taken has three parts, and is written as it was read.
#![no_main]

use turnhouse_sdk::protocol::ModelId;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(id) = text.parse::<ModelId>() else { return };
    assert_eq!(id.to_string(), text);
    assert!([id.plugin(), id.provider(), id.model()].iter().all(|part| !part.is_empty()));
    assert!(!id.plugin().contains(':') && !id.provider().contains(':'));
});
