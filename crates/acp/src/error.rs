//! Why an editor's request failed, and the JSON-RPC error that says so.

use std::path::PathBuf;

use serde_json::{Value, json};
use turnhouse_client::{Error as ClientError, display};
use turnhouse_protocol::{TurnError, api::error_code::NOT_FOUND};

const METHOD_NOT_FOUND: i64 = -32601;
const INVALID_PARAMS: i64 = -32602;

// Not -32000, which an editor takes for "log in first".
const INTERNAL: i64 = -32603;
const RESOURCE_NOT_FOUND: i64 = -32002;

/// Why an editor's request failed. The message is written for the editor's user.
#[derive(Debug, thiserror::Error)]
pub enum Error {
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
    #[error(
        "this session has no mode {0}; the modes are ask, auto, plan and read_only, and a session that began as read_only stays so"
    )]
    NoMode(String),
    #[error("{0} is no model's id, which is plugin:provider:model; `turnhouse models` lists them")]
    NoModel(String),
    #[error("{0} cannot be sent to a model; send text, a PDF, or a PNG, JPEG, GIF or WebP image")]
    Unsendable(String),
    /// The launcher could not reach the daemon, or start it.
    #[error(transparent)]
    NoDaemon(Box<dyn std::error::Error + Send + Sync>),
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error("{}", display::turn_error(.0))]
    Turn(TurnError),
}

impl Error {
    /// The `code` of the JSON-RPC error.
    pub fn code(&self) -> i64 {
        match self {
            Self::NoMethod(_) => METHOD_NOT_FOUND,
            Self::NotOpen(_) => RESOURCE_NOT_FOUND,
            Self::Client(ClientError::Refused { code, .. }) if *code == i64::from(NOT_FOUND) => {
                RESOURCE_NOT_FOUND
            }
            Self::Client(ClientError::Refused { code: INVALID_PARAMS, .. })
            | Self::Params(_)
            | Self::Folder(_)
            | Self::Cursor
            | Self::NoOption(_)
            | Self::NoMode(_)
            | Self::NoModel(_)
            | Self::Unsendable(_) => INVALID_PARAMS,
            Self::Busy(_) | Self::NoDaemon(_) | Self::Client(_) | Self::Turn(_) => INTERNAL,
        }
    }

    /// The `data` of the JSON-RPC error: a failed turn's own error code, and otherwise null.
    pub fn data(&self) -> Value {
        match self {
            Self::Turn(error) => json!({"code": error.code}),
            _ => Value::Null,
        }
    }
}
