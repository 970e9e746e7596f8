//! The scan for depth agrees with a parser.
#![no_main]

use serde_json::Value;
use turnhouse_rpc::nests_deeper_than;

fn depth(json: &Value) -> usize {
    match json {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    assert!(!nests_deeper_than(bytes, bytes.len()));
    let Ok(json) = serde_json::from_slice::<Value>(bytes) else { return };
    let (depth, written) = (depth(&json), json.to_string());
    // A repeated key hides a value from the parser, so the input itself may be deeper.
    assert!(!nests_deeper_than(written.as_bytes(), depth));
    assert!(depth == 0 || nests_deeper_than(bytes, depth - 1));
});
