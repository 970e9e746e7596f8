//! A server's failures, as the kinds that the host knows.

use std::error::Error as _;

use reqwest::StatusCode;
use serde_json::Value;
use turnhouse_sdk::{Error, protocol::extension::ErrorKind};

/// OpenAI's `code` and llama.cpp's `type`.
const OVERFLOW: [&str; 2] = ["context_length_exceeded", "exceed_context_size_error"];

pub(crate) fn transport(error: reqwest::Error) -> Error {
    // The rest of the URL may hold a password.
    let origin = error.url().map(|url| format!("{}: ", url.origin().ascii_serialization()));
    let error = error.without_url();
    let root_cause = std::iter::successors(error.source(), |&cause| cause.source()).last();
    let cause = root_cause.map_or_else(|| error.to_string(), ToString::to_string);
    Error::new(origin.unwrap_or_default() + &cause).with_kind(ErrorKind::Unavailable)
}

pub(crate) fn status(status: StatusCode, body: &[u8]) -> Error {
    let error = error_in(body);
    let kind = kind(Some(status.as_u16().into()), &error);
    Error::new(format!("HTTP {status}: {}", message(&error))).with_kind(kind)
}

/// An `error` that came after the status 200.
pub(crate) fn in_stream(error: &Value) -> Error {
    Error::new(message(error)).with_kind(kind(error["code"].as_u64(), error))
}

pub(crate) fn not_a_stream(body: &[u8]) -> Error {
    Error::new(format!(
        "the answer is not a stream of events; check base_url: {}",
        message(&error_in(body))
    ))
}

fn error_in(body: &[u8]) -> Value {
    match serde_json::from_slice::<Value>(body) {
        Ok(json) => json.get("error").cloned().unwrap_or(json),
        Err(_) => String::from_utf8_lossy(body).trim().into(),
    }
}

fn message(error: &Value) -> String {
    error["message"].as_str().or(error.as_str()).map_or_else(|| error.to_string(), str::to_owned)
}

fn kind(status: Option<u64>, error: &Value) -> ErrorKind {
    let mut labels = ["code", "type"].into_iter().filter_map(|key| error[key].as_str());
    match status {
        _ if labels.any(|label| OVERFLOW.contains(&label)) => ErrorKind::ContextOverflow,
        Some(401 | 403) => ErrorKind::Auth,
        Some(429) => ErrorKind::RateLimited,
        Some(503 | 529) => ErrorKind::Overloaded,
        Some(408 | 500..) => ErrorKind::Unavailable,
        Some(_) => ErrorKind::InvalidRequest,
        None => ErrorKind::Other,
    }
}
