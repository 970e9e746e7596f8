//! Why an editor's request failed, and the JSON-RPC error that says so.

use std::path::PathBuf;

use serde_json::json;
use turnhouse_client::Error as ClientError;
use turnhouse_protocol::api::error_code::NOT_FOUND;
use turnhouse_rpc::RemoteError;

use crate::failure::Failure;

// Not -32000, which an editor takes for "log in first".
const INTERNAL: i64 = -32603;
const RESOURCE_NOT_FOUND: i64 = -32002;

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("Turnhouse has no method {0}")]
    NoMethod(String),
    #[error("the params cannot be read: {0}")]
    Params(#[from] serde_path_to_error::Error<serde_json::Error>),
    #[error("{0} requests are open already; wait for one to end")]
    Busy(usize),
    #[error("the session {0} is not open; send session/new or session/load first")]
    NotOpen(String),
    #[error("the cwd {} is not the absolute path of a folder", .0.display())]
    Folder(PathBuf),
    #[error("the cursor is not one that session/list gave; leave it out to start again")]
    Cursor,
    #[error("there is no option {0}; the options are mode and model")]
    NoOption(String),
    #[error("there is no mode {0}; the modes are ask, auto and read_only")]
    NoMode(String),
    #[error("{0} is no model's id, which is plugin:provider:model; `turnhouse models` lists them")]
    NoModel(String),
    #[error("{0} cannot be sent to a model; send text, a PDF, or a PNG, JPEG, GIF or WebP image")]
    Unsendable(String),
    #[error(transparent)]
    Failed(#[from] Failure),
}

impl From<ClientError> for Error {
    fn from(error: ClientError) -> Self {
        Self::Failed(error.into())
    }
}

impl From<Error> for RemoteError {
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::NoMethod(_) => Self::METHOD_NOT_FOUND,
            Error::NotOpen(_) => RESOURCE_NOT_FOUND,
            Error::Failed(Failure::Client(ClientError::Refused { code, .. })) => match *code {
                Self::INVALID_PARAMS => Self::INVALID_PARAMS,
                code if code == i64::from(NOT_FOUND) => RESOURCE_NOT_FOUND,
                _ => INTERNAL,
            },
            Error::Failed(_) | Error::Busy(_) => INTERNAL,
            _ => Self::INVALID_PARAMS,
        };
        let mut remote = Self::new(code, &error);
        if let Error::Failed(Failure::Turn(error)) = error {
            remote.data = json!({"code": error.code});
        }
        remote
    }
}
