//! What the gate reads: a host is the same once it has been stored, and no policy or checkpoint is a panic.
#![no_main]

use turnhouse_gate::{
    audit::SignedCheckpoint,
    policy,
    trust::{HostPort, NetworkEntry},
};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(host @ NetworkEntry::Host(_)) = text.parse() {
        let stored = host.to_string();
        assert_eq!(stored.parse::<NetworkEntry>().unwrap().to_string(), stored);
    }
    for place in HostPort::of_url(text).into_iter().chain(text.to_owned().try_into().ok()) {
        assert!(HostPort::try_from(place.to_string()).unwrap() == place);
    }
    let quoted = serde_json::to_string(text).unwrap();
    for file in [text, &format!("destinations = [{quoted}]"), &format!("models = [{quoted}]")] {
        let _ = policy::check(file, |_| Ok(()));
    }
    let _ = text.parse::<SignedCheckpoint>();
});
