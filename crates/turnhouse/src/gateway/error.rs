//! Failures, in the shape and with the statuses that OpenAI's clients act on.

use axum::{
    Json,
    extract::rejection::BytesRejection,
    http::{HeaderValue, StatusCode, header::RETRY_AFTER},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};
use turnhouse_client::Error as ClientError;
use turnhouse_protocol::{
    ErrorCode, TurnError,
    extension::{ErrorData, ErrorKind},
};

use crate::failure::INVALID_PARAMS;

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error(
        "the API key is missing or wrong; `turnhouse gateway` says where its own is when it starts"
    )]
    Token,
    #[error("the gateway serves only POST /v1/chat/completions and GET /v1/models")]
    NoRoute,
    #[error("there is no such model; /v1/models lists them, as plugin:provider:model")]
    NoModel,
    #[error("{}{why}", param.as_ref().map(|param| format!("{param}: ")).unwrap_or_default())]
    Invalid { param: Option<String>, why: String },
    #[error("the body cannot be read, or is larger than the limit of 30 MiB")]
    Body(#[from] BytesRejection),
    #[error("{0}")]
    NoDaemon(String),
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error("{0}{detail}", detail = .0.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default())]
    Call(TurnError, ErrorData),
}

impl Refusal {
    pub(super) fn invalid(param: &str, why: &str) -> Self {
        Self::Invalid { param: Some(param.to_owned()), why: why.to_owned() }
    }

    pub(super) fn body(&self) -> Value {
        let (status, code) = self.status_and_code();
        let kind = match status {
            StatusCode::FORBIDDEN => "permission_error",
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            status if status.is_client_error() => "invalid_request_error",
            _ => "server_error",
        };
        let param = if let Self::Invalid { param, .. } = self { param.as_deref() } else { None };
        json!({"error": {"message": self.to_string(), "type": kind, "param": param, "code": code}})
    }

    fn status_and_code(&self) -> (StatusCode, Option<String>) {
        use StatusCode as Status;
        let named = |status, code: &str| (status, Some(code.to_owned()));
        let Self::Call(TurnError { code, .. }, ErrorData { kind, .. }) = self else {
            return match self {
                Self::Token => named(Status::UNAUTHORIZED, "invalid_api_key"),
                Self::NoRoute => named(Status::NOT_FOUND, "unknown_url"),
                Self::NoModel => named(Status::NOT_FOUND, "model_not_found"),
                Self::Body(rejection) => (rejection.status(), None),
                Self::Invalid { .. }
                | Self::Client(ClientError::Refused { code: INVALID_PARAMS, .. }) => {
                    (Status::BAD_REQUEST, None)
                }
                _ => (Status::SERVICE_UNAVAILABLE, None),
            };
        };
        let status = match (code, kind) {
            (ErrorCode::ModelUnknown, _) => return named(Status::NOT_FOUND, "model_not_found"),
            (ErrorCode::ContextOverflow, _) => {
                return named(Status::BAD_REQUEST, "context_length_exceeded");
            }
            (_, ErrorKind::RateLimited) => {
                return named(Status::TOO_MANY_REQUESTS, "rate_limit_exceeded");
            }
            _ if code.is_refusal() => Status::FORBIDDEN,
            (_, ErrorKind::InvalidRequest | ErrorKind::StaleThinking | ErrorKind::Refused) => {
                Status::BAD_REQUEST
            }
            (ErrorCode::Interrupted, _) | (_, ErrorKind::Overloaded | ErrorKind::Unavailable) => {
                Status::SERVICE_UNAVAILABLE
            }
            (ErrorCode::Timeout, _) => Status::GATEWAY_TIMEOUT,
            _ => Status::BAD_GATEWAY,
        };
        (status, Some(code.to_string()))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = self.status_and_code().0;
        let mut response = (status, Json(self.body())).into_response();
        if let Self::Call(_, ErrorData { retry_after_ms: Some(ms), .. }) = self {
            response.headers_mut().insert(RETRY_AFTER, ms.div_ceil(1000).into());
        }
        // Clients try any 5xx again, which would not mend such a failure as a rejected key.
        if status == StatusCode::BAD_GATEWAY {
            response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
        }
        response
    }
}
