//! Failures, in the shapes and with the statuses that OpenAI's and Anthropic's clients act on.

use axum::{
    BoxError, Json,
    http::{HeaderMap, HeaderValue, StatusCode, header::RETRY_AFTER},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};
use turnhouse_client::Error as ClientError;
use turnhouse_protocol::{
    ErrorCode, TurnError,
    extension::{ErrorData, ErrorKind},
};

/// The ends of the range of JSON-RPC's codes with which the daemon refuses a malformed call.
const PARSE_ERROR: i64 = -32700;
const INVALID_REQUEST: i64 = -32600;

/// Whose shape an error has.
#[derive(Clone, Copy)]
pub(crate) enum Dialect {
    OpenAi,
    Anthropic,
}

impl Dialect {
    /// For a route that both makers have.
    pub(crate) fn of(headers: &HeaderMap) -> Self {
        if headers.contains_key("anthropic-version") { Self::Anthropic } else { Self::OpenAi }
    }
}

/// Why a request failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ApiError {
    #[error("the API key is missing, wrong or revoked; `turnhouse key create NAME` makes one")]
    Unauthorized,
    #[error(
        "there is no such route. The gateway serves POST /v1/chat/completions, /v1/responses, \
         /v1/messages, /v1/messages/count_tokens and /v1/embeddings, and GET /v1/models and \
         /health. A base URL ends in /v1 for OpenAI's clients, and not for Anthropic's"
    )]
    NoRoute,
    #[error("there is no such model; /v1/models lists them, as plugin:provider:model")]
    NoModel,
    #[error("{}{why}", param.as_ref().map(|param| format!("{param}: ")).unwrap_or_default())]
    Invalid { param: Option<String>, why: String },
    #[error("the body cannot be read, or is larger than the limit of 30 MiB")]
    Body,
    #[error("{0}")]
    NoDaemon(BoxError),
    #[error(transparent)]
    Client(#[from] ClientError),
    /// The model's call failed, with what its provider reported of that.
    #[error("{0}{detail}", detail = .0.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default())]
    Call(TurnError, Box<ErrorData>),
}

impl ApiError {
    pub(crate) fn invalid(param: &str, why: &str) -> Self {
        Self::Invalid { param: Some(param.to_owned()), why: why.to_owned() }
    }

    pub(crate) fn respond(self, dialect: Dialect) -> Response {
        let (status, _) = self.status_and_code();
        let mut response = (status, Json(self.body(dialect))).into_response();
        if let Self::Call(_, reported) = &self
            && let Some(ms) = reported.retry_after_ms
        {
            response.headers_mut().insert(RETRY_AFTER, ms.div_ceil(1000).into());
        }
        // Clients try any 5xx again, which would not mend such a failure as a rejected key.
        // Nor would it mend a budget that is spent for the day.
        let is_spent = matches!(&self, Self::Call(error, reported)
            if error.code == ErrorCode::BudgetExceeded && reported.kind != ErrorKind::RateLimited);
        if status == StatusCode::BAD_GATEWAY || is_spent {
            response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
        }
        response
    }

    pub(crate) fn body(&self, dialect: Dialect) -> Value {
        match dialect {
            Dialect::OpenAi => self.for_openai(),
            Dialect::Anthropic => self.for_anthropic(),
        }
    }

    fn for_anthropic(&self) -> Value {
        let (status, code) = self.status_and_code();
        let kind = match status {
            StatusCode::UNAUTHORIZED => "authentication_error",
            StatusCode::FORBIDDEN => "permission_error",
            StatusCode::NOT_FOUND => "not_found_error",
            StatusCode::PAYLOAD_TOO_LARGE => "request_too_large",
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            StatusCode::SERVICE_UNAVAILABLE => "overloaded_error",
            StatusCode::GATEWAY_TIMEOUT => "timeout_error",
            status if status.is_client_error() => "invalid_request_error",
            _ => "api_error",
        };
        // This shape has no code, and its clients compact their history when they read these words.
        let message = match code.as_deref() {
            Some("context_length_exceeded") => format!("prompt is too long: {self}"),
            _ => self.to_string(),
        };
        json!({"type": "error", "error": {"type": kind, "message": message}})
    }

    fn for_openai(&self) -> Value {
        let (status, code) = self.status_and_code();
        let kind = match status {
            StatusCode::FORBIDDEN => "permission_error",
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            status if status.is_client_error() => "invalid_request_error",
            _ => "server_error",
        };
        let param = match self {
            Self::Invalid { param, .. } => param.as_deref(),
            Self::Call(_, reported) => reported.param.as_deref(),
            _ => None,
        };
        json!({"error": {"message": self.to_string(), "type": kind, "param": param, "code": code}})
    }

    /// The HTTP status, and the `code` of the error object.
    fn status_and_code(&self) -> (StatusCode, Option<String>) {
        match self {
            Self::Unauthorized => with_code(StatusCode::UNAUTHORIZED, "invalid_api_key"),
            Self::NoRoute => with_code(StatusCode::NOT_FOUND, "unknown_url"),
            Self::NoModel => with_code(StatusCode::NOT_FOUND, "model_not_found"),
            Self::Body => (StatusCode::PAYLOAD_TOO_LARGE, None),
            Self::Invalid { .. }
            | Self::Client(ClientError::Refused { code: PARSE_ERROR..=INVALID_REQUEST, .. }) => {
                (StatusCode::BAD_REQUEST, None)
            }
            Self::NoDaemon(_) | Self::Client(_) => (StatusCode::SERVICE_UNAVAILABLE, None),
            Self::Call(error, reported) => failed_call(error.code, reported),
        }
    }
}

/// Uses OpenAI's own code where its clients act on one, and otherwise the server's or the daemon's.
fn failed_call(code: ErrorCode, reported: &ErrorData) -> (StatusCode, Option<String>) {
    // A provider's rejection of its key must not read as ours of the caller's.
    let own = || {
        reported
            .code
            .clone()
            .filter(|_| reported.kind != ErrorKind::Auth)
            .unwrap_or(code.to_string())
    };
    match (code, &reported.kind) {
        (ErrorCode::ModelUnknown, _) => with_code(StatusCode::NOT_FOUND, "model_not_found"),
        (ErrorCode::ContextOverflow, _) => {
            with_code(StatusCode::BAD_REQUEST, "context_length_exceeded")
        }
        (_, ErrorKind::RateLimited) if code != ErrorCode::BudgetExceeded => {
            with_code(StatusCode::TOO_MANY_REQUESTS, "rate_limit_exceeded")
        }
        (ErrorCode::BudgetExceeded, _) => with_code(StatusCode::TOO_MANY_REQUESTS, code),
        _ if code.is_refusal() => with_code(StatusCode::FORBIDDEN, code),
        (
            _,
            ErrorKind::Untranslatable
            | ErrorKind::InvalidRequest
            | ErrorKind::StaleThinking
            | ErrorKind::Refused,
        ) => with_code(StatusCode::BAD_REQUEST, own()),
        (ErrorCode::Interrupted, _) | (_, ErrorKind::Overloaded | ErrorKind::Unavailable) => {
            with_code(StatusCode::SERVICE_UNAVAILABLE, code)
        }
        (ErrorCode::Timeout, _) => with_code(StatusCode::GATEWAY_TIMEOUT, code),
        _ => with_code(StatusCode::BAD_GATEWAY, own()),
    }
}

fn with_code(status: StatusCode, code: impl ToString) -> (StatusCode, Option<String>) {
    (status, Some(code.to_string()))
}
