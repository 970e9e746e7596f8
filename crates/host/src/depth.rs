//! The limit on how deeply a sidecar's JSON may nest.

use serde::Serialize;
use serde_json::value::RawValue;

/// Below the parser's 128, so that what is accepted can still be read inside an event or a request.
const MAX_CONTENT_DEPTH: usize = 100;

/// Whether `content` nests so deeply that it could not be parsed again from inside an event or a
/// request.
pub fn nests_too_deep(content: &(impl Serialize + ?Sized)) -> bool {
    serde_json::value::to_raw_value(content).is_ok_and(|json| json_nests_too_deep(&json))
}

pub(crate) fn json_nests_too_deep(json: &RawValue) -> bool {
    turnhouse_rpc::nests_deeper_than(json.get().as_bytes(), MAX_CONTENT_DEPTH)
}
