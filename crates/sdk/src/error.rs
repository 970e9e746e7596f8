use std::{fmt, time::Duration};

use turnhouse_protocol::extension::{Blame, ErrorData, ErrorKind};
use turnhouse_rpc::RemoteError;

/// A request's failure. The user sees the message as the error's `detail`.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    data: ErrorData,
}

impl Error {
    pub fn new(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), data: ErrorData::default() }
    }

    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.data.kind = kind;
        self
    }

    pub fn with_retry_after(mut self, wait: Duration) -> Self {
        self.data.retry_after_ms = wait.as_millis().try_into().ok();
        self
    }

    /// Says which part of an invalid request the server objects to.
    pub fn with_blame(mut self, blame: Blame) -> Self {
        self.data.blame = Some(blame);
        self
    }

    pub(crate) fn into_remote(self) -> RemoteError {
        let data = serde_json::to_value(self.data).unwrap_or_default();
        RemoteError { data, ..RemoteError::new(RemoteError::SERVER_ERROR, self.message) }
    }
}
