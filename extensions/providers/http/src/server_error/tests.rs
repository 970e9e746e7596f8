use ErrorKind::*;
use serde_json::json;

use turnhouse_sdk::protocol::extension::ToolSpec;

use super::*;
use crate::schema::Style;

fn error(status: u16, headers: &[(&'static str, &str)], body: Value) -> ServerError {
    let headers =
        headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
    let status = StatusCode::from_u16(status).unwrap();
    ServerError::of_response(status, &headers.collect(), body.to_string().as_bytes())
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
        (400, json!({"error": "loaded with context length of only 4096 tokens"}), ContextOverflow),
        (
            400,
            json!([{"error": {"message": "exceeds the maximum number of tokens"}}]),
            ContextOverflow,
        ),
        (500, json!({"error": {"message": "Context size has been exceeded."}}), ContextOverflow),
        (429, json!({"error": {"message": "reduce the length of the messages"}}), RateLimited),
        (429, json!({"error": {"type": "insufficient_quota"}}), InvalidRequest),
        (429, json!([{"error": {"details": daily}}]), InvalidRequest),
        (402, json!({"error": {"message": "Insufficient Balance"}}), InvalidRequest),
        (400, json!({"error": {"metadata": {"raw": stale}}}), StaleThinking),
        (400, json!([{"error": {"message": "API key not valid."}}]), Auth),
        (400, json!({"error": {"code": "tool_use_failed"}}), Unavailable),
        (400, json!({"message": "max_tokens must be at least 1, got -812."}), ContextOverflow),
        (400, json!({"message": "max_tokens must be at least 1, got 0."}), InvalidRequest),
        (502, json!("<html>"), Unavailable),
        (501, json!(null), InvalidRequest),
    ] {
        assert_eq!(error(status, &[], body.clone()).kind, kind, "{body}");
    }
}

#[test]
fn a_wait_is_read_in_each_spelling() {
    let wait = |headers| error(429, headers, json!({})).retry_after.map(|it| it.as_millis());
    assert_eq!(wait(&[("retry-after", "2"), ("retry-after-ms", "1500")]), Some(1500));
    assert_eq!(wait(&[("retry-after", "0.5")]), Some(500));
    assert_eq!(wait(&[("retry-after", "Wed, 21 Oct 2015 07:28:00 GMT")]), Some(0));
    assert!(wait(&[("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT")]) > Some(1_000_000));
    assert_eq!(wait(&[("retry-after", "-1")]), None);
    let gemini = json!([{"error": {"details": [{}, {"retryDelay": "7s"}]}}]);
    assert_eq!(error(429, &[], gemini).retry_after, Some(Duration::from_secs(7)));
}

fn saying(status: u16, message: &str) -> ServerError {
    error(status, &[], json!({"error": {"type": "invalid_request_error", "message": message}}))
}

#[test]
fn an_overflow_is_known_in_any_words_and_nothing_else_is_taken_for_one() {
    for message in [
        "This model's maximum prompt length is 131072 but the request contains 537812 tokens",
        "Your request exceeded model token limit: 8000 (requested: 9100)",
        "Input is too long for requested model.",
        "prompt token count of 9 exceeds the limit of 8",
        "Range of input length should be [1, 30720]",
        "Input tokens exceed the configured limit of 272000 tokens.",
        "the input length exceeds the context length",
    ] {
        assert_eq!(saying(400, message).kind, ContextOverflow, "{message}");
    }
    for message in [
        "Invalid 'tools': array too long. Expected an array with maximum length 128",
        "Invalid 'messages[2].tool_calls[0].id': string too long.",
        "max_tokens is too large: 99999. This model supports at most 16384 completion tokens",
        "messages.0.content.1.image.source.base64: image is too large",
        "name is too long",
        "max_tokens is above the output token limit",
    ] {
        assert_eq!(saying(400, message).kind, InvalidRequest, "{message}");
    }
}

#[test]
fn only_what_may_pass_is_tried_again() {
    let too_large =
        "Request too large for gpt on tokens per min (TPM): Limit 30000, Requested 30601.";
    for (status, message, kind) in [
        (409, "conflict", Unavailable),
        (507, "no room", Unavailable),
        (429, too_large, ContextOverflow),
        (429, "Too many tokens, please wait", RateLimited),
        (429, "Rate limit exceeded: free-models-per-day", InvalidRequest),
        (429, "Rate limit reached on requests per day (RPD). Try again in 8.64s.", RateLimited),
        (504, "The request took too long to complete.", Unavailable),
        (503, "ThrottlingException: Too many tokens, please wait", Overloaded),
        (402, "Monthly token limit reached for this team", InvalidRequest),
        (500, "Failed to get token count", Unavailable),
        (500, "image input is not supported - hint: provide the mmproj", InvalidRequest),
        (400, "Incorrect API key provided.", Auth),
        (403, "m requires moderation. Your input was flagged for violence", Refused),
        (400, "Content Exists Risk", Refused),
    ] {
        assert_eq!(saying(status, message).kind, kind, "{message}");
    }
    let told = |status, should| error(status, &[("x-should-retry", should)], json!({})).kind;
    assert_eq!(
        [told(400, "true"), told(503, "false"), told(400, "false")],
        [Unavailable, Other, InvalidRequest]
    );
    for event in [
        json!({"type": "error", "code": "server_is_overloaded", "message": ""}),
        json!({"type": "error", "error": {"type": "overloaded_error"}}),
        json!({"type": "response.failed", "response": {"error": {"code": "slow_down"}}}),
    ] {
        assert_eq!(ServerError::within(&event).unwrap().kind, Overloaded, "{event}");
    }
}

#[test]
fn the_tool_to_blame_is_found_by_its_name_or_its_place() {
    let specs = ["read", "read.all", "code"].map(|name| ToolSpec::new(name, "", json!({})));
    let tools = Toolset::new(&specs, Style::Standard);
    let (sent, second) = (&tools.tools()[1].name, Some(Blame::Tool("read.all".into())));
    for (message, blame) in [
        (&*format!("Invalid schema for function '{sent}': no temperature"), second.clone()),
        (&format!("invalid JSON schema for tool {sent}, somewhere"), second.clone()),
        ("tools.1.custom.input_schema: JSON schema is invalid", second.clone()),
        ("Unknown name at 'tools[0].function_declarations[1].parameters'", second),
        ("JSON schema conversion failed: Unrecognized schema: true", Some(Blame::Tools)),
        ("'tools' : maximum number of items is 128", Some(Blame::Tools)),
        ("Your credit balance is too low", Some(Blame::Settings)),
        ("temperature must be at most 2", Some(Blame::Settings)),
        ("messages[3].tool_calls[0].function.name is invalid", None),
        ("Bad request", None),
    ] {
        assert_eq!(saying(400, message).blame(&tools), blame, "{message}");
    }
}
