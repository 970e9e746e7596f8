//! The error that an extension's methods return.

use std::{fmt, time::Duration};

use turnhouse_protocol::extension::{Blame, ErrorData, ErrorKind};
use turnhouse_rpc::RemoteError;

/// A request's failure. The user sees the message as the error's `detail`.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    data: Box<ErrorData>,
}

impl Error {
    /// An error of no particular kind.
    pub fn new(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), data: Box::default() }
    }

    /// Says what went wrong in terms that the host acts on, as when it decides whether to retry.
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.data.kind = kind;
        self
    }

    /// Passes on how long the server asked its clients to wait.
    pub fn with_retry_after(mut self, wait: Duration) -> Self {
        self.data.retry_after_ms = wait.as_millis().try_into().ok();
        self
    }

    /// Says which part of an invalid request the server objects to.
    pub fn with_blame(mut self, blame: Blame) -> Self {
        self.data.blame = Some(blame);
        self
    }

    /// Passes on the server's own id for the request.
    pub fn with_request_id(mut self, id: Option<String>) -> Self {
        self.data.request_id = id;
        self
    }

    /// Passes on the server's own code for the error, and the field that it objects to.
    pub fn with_labels(mut self, code: Option<String>, param: Option<String>) -> Self {
        self.data.code = code;
        self.data.param = param;
        self
    }

    pub(crate) fn into_remote(self) -> RemoteError {
        let data = serde_json::to_value(self.data).unwrap_or_default();
        RemoteError { data, ..RemoteError::new(RemoteError::SERVER_ERROR, self.message) }
    }
}
