//! A JSON-RPC message is sorted by its fields, and a request can always be answered.
#![no_main]

#[path = "../../../../crates/rpc/src/message.rs"]
mod message;

use message::{Outgoing, Parsed};
use serde::de::IgnoredAny;
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let parsed = message::parse(bytes);
    if let Parsed::Request { id, params, .. } = &parsed {
        let answer = Outgoing::Result { id, result: params }.to_bytes().unwrap();
        serde_json::from_slice::<IgnoredAny>(&answer).unwrap();
    }
    let Ok(json) = serde_json::from_slice::<Value>(bytes) else { return };
    let has = |field| !json[field].is_null();
    match parsed {
        Parsed::Request { method, .. } => assert!(has("id") && json["method"] == method),
        Parsed::Notification { method, .. } => assert!(!has("id") && json["method"] == method),
        Parsed::Response { id, outcome } => {
            assert!(json["id"] == id && !has("method") && outcome.is_err() == has("error"));
        }
        Parsed::Complaint(_) => assert!(!has("id") && !has("method") && has("error")),
        Parsed::NotRpc => {}
        Parsed::NotJson => panic!("it is JSON"),
    }
});
