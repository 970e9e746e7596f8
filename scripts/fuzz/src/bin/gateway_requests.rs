//! A body in any of the gateway's APIs is refused, or becomes a call that the socket can carry.
#![no_main]

#[path = "../../../../crates/gateway/src/api.rs"]
mod api;
#[path = "../../../../crates/gateway/src/chat/mod.rs"]
mod chat;
#[path = "../../../../crates/gateway/src/embeddings.rs"]
mod embeddings;
#[path = "../../../../crates/gateway/src/error.rs"]
mod error;
#[path = "../../../../crates/gateway/src/messages/mod.rs"]
mod messages;
#[path = "../../../../crates/gateway/src/reasoning.rs"]
mod reasoning;
#[path = "../../../../crates/gateway/src/request/mod.rs"]
mod request;
#[path = "../../../../crates/gateway/src/responses/mod.rs"]
mod responses;

use turnhouse_protocol::api::ModelStream;

fn check<A: api::Api>(body: &[u8]) {
    let Ok(read) = request::read::<A>(body, &Default::default()) else { return };
    let sent = serde_json::to_string(&read.call).unwrap();
    if let Err(error) = serde_json::from_str::<ModelStream>(&sent) {
        assert!(error.to_string().contains("recursion limit"), "{error}");
    }
}

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    check::<chat::Chat>(body);
    check::<responses::Responses>(body);
    check::<messages::Messages>(body);
});
