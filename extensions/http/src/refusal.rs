//! An error that a server sent, as a kind that the host knows.
//!
//! Most servers have no code for a long prompt or a stale signature, so this is the one place that
//! reads a message's words.

use std::time::Duration;

use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use reqwest::{StatusCode, header::HeaderMap};
use serde_json::Value;
use turnhouse_sdk::protocol::extension::ErrorKind;

const OVERFLOW: &[&str] = &[
    "context_length_exceeded",              // OpenAI, Groq
    "exceed_context_size_error",            // llama.cpp
    "context length",                       // vLLM, DeepSeek, OpenRouter, Ollama, LM Studio
    "context size",                         // llama.cpp, LM Studio
    "context window",                       // OpenAI
    "maximum model length",                 // vLLM
    "reduce the length of the messages",    // Groq
    "exceeds the maximum number of tokens", // Gemini
    "prompt is too long",                   // Anthropic
    "exceed context limit",                 // Anthropic
    "prompt too long",                      // Ollama
];
const STALE_THINKING: &[&str] = &["`thinking` block", "`redacted_thinking` block"];
/// These come as 429, but waiting a minute does not help. Gemini names the quota that ran out.
const QUOTA_SPENT: &[&str] = &["insufficient_quota", "spend_limit", "perday"];
/// Gemini's, which comes as 400.
const BAD_KEY: &[&str] = &["api_key_invalid", "api key not valid", "pass a valid api key"];

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    message: String,
    status: Option<StatusCode>,
    pub(crate) kind: ErrorKind,
    pub(crate) retry_after: Option<Duration>,
}

impl Refusal {
    /// The error in an event or a body that came with the status 200, if it has one.
    pub(crate) fn within(json: &Value) -> Option<Self> {
        let error = error_in(json)?;
        let status = error["code"].as_u64().and_then(|code| code.try_into().ok());
        Some(Self::new(status.or_else(|| status_of_label(error)), error))
    }

    pub(crate) fn of_response(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let json = serde_json::from_slice(body)
            .unwrap_or_else(|_| Value::from(String::from_utf8_lossy(body).trim()));
        let refusal = Self::new(Some(status.as_u16()), error_in(&json).unwrap_or(&json));
        let advice = if status.is_redirection() { " (not followed; check base_url)" } else { "" };
        Self {
            message: format!("HTTP {}{advice}: {}", status.as_u16(), refusal.message),
            status: Some(status),
            retry_after: wait_in_headers(headers).or(refusal.retry_after),
            ..refusal
        }
    }

    pub(crate) fn is_missing(&self) -> bool {
        self.status.is_some_and(|status| matches!(status.as_u16(), 400 | 404 | 405 | 501))
    }

    fn new(status: Option<u16>, error: &Value) -> Self {
        let mut message = (error["message"].as_str().or(error.as_str()))
            .map_or_else(|| error.to_string(), str::to_owned);
        // OpenRouter's own message says only that the provider behind it failed.
        if let Some(upstream) = error["metadata"]["raw"].as_str() {
            message = format!("{message}: {upstream}");
        }
        Self { message, status: None, kind: kind(status, error), retry_after: wait_in_error(error) }
    }
}

fn error_in(json: &Value) -> Option<&Value> {
    // Gemini wraps it in an array, and older vLLM does not wrap it at all.
    let json = json.get(0).unwrap_or(json);
    let error = if json["object"] == "error" { json } else { &json["error"] };
    (!error.is_null()).then_some(error)
}

fn status_of_label(error: &Value) -> Option<u16> {
    ["code", "type"].into_iter().find_map(|key| match error[key].as_str()? {
        "invalid_request_error" => Some(400),
        "authentication_error" | "permission_error" => Some(401),
        "rate_limit_error" | "rate_limit_exceeded" => Some(429),
        "insufficient_quota" | "billing_error" => Some(402),
        "api_error" | "server_error" | "timeout_error" => Some(500),
        "overloaded_error" => Some(529),
        _ => None,
    })
}

fn kind(status: Option<u16>, error: &Value) -> ErrorKind {
    let text = error.to_string().to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    match status {
        Some(401 | 403) => ErrorKind::Auth,
        // Some gateways pass this one on as 429.
        _ if says(STALE_THINKING) => ErrorKind::StaleThinking,
        Some(429) if says(QUOTA_SPENT) => ErrorKind::InvalidRequest,
        Some(429) => ErrorKind::RateLimited,
        Some(413) => ErrorKind::ContextOverflow,
        _ if says(OVERFLOW) => ErrorKind::ContextOverflow,
        Some(400) if says(BAD_KEY) => ErrorKind::Auth,
        // Groq refuses its own model's malformed call, and the next sample is usually sound.
        _ if error["code"] == "tool_use_failed" => ErrorKind::Unavailable,
        Some(503 | 529) => ErrorKind::Overloaded,
        Some(408 | 500 | 502 | 504 | 520..600) => ErrorKind::Unavailable,
        Some(300..600) => ErrorKind::InvalidRequest,
        _ => ErrorKind::Other,
    }
}

fn wait_in_headers(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok();
    let until = |date| {
        let time = DateTimeParser::new().parse_timestamp(date).ok()?;
        Some(time.duration_since(Timestamp::now()).try_into().unwrap_or_default())
    };
    let precise = header("retry-after-ms").and_then(seconds).map(|wait| wait / 1000);
    precise.or_else(|| header("retry-after").and_then(|wait| seconds(wait).or_else(|| until(wait))))
}

/// Gemini's `RetryInfo`.
fn wait_in_error(error: &Value) -> Option<Duration> {
    let mut details = error["details"].as_array()?.iter();
    seconds(details.find_map(|detail| detail["retryDelay"].as_str())?.strip_suffix('s')?)
}

fn seconds(number: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(number.trim().parse().ok()?).ok()
}

#[cfg(test)]
mod tests {
    use ErrorKind::*;
    use serde_json::json;

    use super::*;

    fn refusal(status: u16, headers: &[(&'static str, &str)], body: Value) -> Refusal {
        let headers =
            headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let status = StatusCode::from_u16(status).unwrap();
        Refusal::of_response(status, &headers.collect(), body.to_string().as_bytes())
    }

    #[test]
    fn each_server_has_its_own_words() {
        let stale = "messages.1.content.0: Invalid `signature` in `thinking` block";
        let daily = json!([{"violations": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}]);
        for (status, body, kind) in [
            (400, json!({"error": {"code": "context_length_exceeded"}}), ContextOverflow),
            (
                400,
                json!({"object": "error", "message": "maximum context length is 8"}),
                ContextOverflow,
            ),
            (
                400,
                json!({"error": "loaded with context length of only 4096 tokens"}),
                ContextOverflow,
            ),
            (
                400,
                json!([{"error": {"message": "exceeds the maximum number of tokens"}}]),
                ContextOverflow,
            ),
            (
                500,
                json!({"error": {"message": "Context size has been exceeded."}}),
                ContextOverflow,
            ),
            (429, json!({"error": {"message": "reduce the length of the messages"}}), RateLimited),
            (429, json!({"error": {"type": "insufficient_quota"}}), InvalidRequest),
            (429, json!([{"error": {"details": daily}}]), InvalidRequest),
            (402, json!({"error": {"message": "Insufficient Balance"}}), InvalidRequest),
            (400, json!({"error": {"metadata": {"raw": stale}}}), StaleThinking),
            (400, json!([{"error": {"message": "API key not valid."}}]), Auth),
            (400, json!({"error": {"code": "tool_use_failed"}}), Unavailable),
            (502, json!("<html>"), Unavailable),
            (501, json!(null), InvalidRequest),
        ] {
            assert_eq!(refusal(status, &[], body.clone()).kind, kind, "{body}");
        }
    }

    #[test]
    fn a_wait_is_read_in_each_spelling() {
        let wait = |headers| refusal(429, headers, json!({})).retry_after.map(|it| it.as_millis());
        assert_eq!(wait(&[("retry-after", "2"), ("retry-after-ms", "1500")]), Some(1500));
        assert_eq!(wait(&[("retry-after", "0.5")]), Some(500));
        assert_eq!(wait(&[("retry-after", "Wed, 21 Oct 2015 07:28:00 GMT")]), Some(0));
        assert!(wait(&[("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT")]) > Some(1_000_000));
        assert_eq!(wait(&[("retry-after", "-1")]), None);
        let gemini = json!([{"error": {"details": [{}, {"retryDelay": "7s"}]}}]);
        assert_eq!(refusal(429, &[], gemini).retry_after, Some(Duration::from_secs(7)));
    }
}
