use jsonrpsee::types::{
    ErrorObjectOwned,
    error::{
        INTERNAL_ERROR_CODE, INVALID_PARAMS_CODE, INVALID_REQUEST_CODE, METHOD_NOT_FOUND_CODE,
        PARSE_ERROR_CODE,
    },
};
use serde_json::json;
use turnhouse_engine::LibraryError;
use turnhouse_host::HostError;
use turnhouse_protocol::api::error_code::{BAD_CONFIG, BUSY, NOT_FOUND, REFUSED, STORAGE};
use turnhouse_store::StoreError;

use crate::ConfigError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ApiError {
    #[error("the line is not JSON ({0}); send one JSON-RPC 2.0 object a line")]
    NotJson(String),
    #[error("the line is longer than the limit of {0} bytes")]
    TooLong(usize),
    #[error("the request is nested deeper than the limit of {0} levels")]
    TooDeep(usize),
    #[error("the request is invalid: {0}")]
    Request(&'static str),
    #[error("there is no such method; the nearest is {0}")]
    NoMethod(String),
    #[error("invalid params: {0}")]
    Params(String),
    #[error("there is no session with that id; `turnhouse session list` shows those that exist")]
    NoSession,
    #[error(
        "there is no model to pick; export a provider's key, start Ollama, or name one with -m"
    )]
    NoModel,
    #[error(
        "{0} has a key, but no model of it can be picked: {1}; mend that, or name a model with -m"
    )]
    Unpickable(String, String),
    #[error("there is no turn with that id")]
    NoTurn,
    #[error(transparent)]
    Extension(#[from] HostError),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("the audit log cannot be read: {0}")]
    Audit(std::io::Error),
    #[error(transparent)]
    Library(#[from] LibraryError),
    #[error("no request with that id is waiting; it has been answered, or its turn has ended")]
    NoApproval,
    #[error("that turn has ended, or is not one that can be steered; start another")]
    TurnEnded,
    #[error("that turn has not finished; wait for it, or cancel it")]
    TurnUnfinished,
    #[error(
        "the session, or a child of it, has a turn that has not ended; wait for it, or cancel it"
    )]
    SessionActive,
    #[error("busy: there are too many {0}; try again when some have ended")]
    Busy(&'static str),
    #[error("busy: the daemon is stopping; try again in a moment")]
    Stopping,
    #[error(transparent)]
    Storage(#[from] StoreError),
    #[error("the daemon failed on this request; `turnhouse logs` says where")]
    Panicked,
}

impl From<ApiError> for ErrorObjectOwned {
    fn from(error: ApiError) -> Self {
        use ApiError as E;
        let (code, name) = match error {
            E::NotJson(_) => (PARSE_ERROR_CODE, None),
            E::TooLong(_) | E::TooDeep(_) | E::Request(_) => (INVALID_REQUEST_CODE, None),
            E::NoMethod(_) => (METHOD_NOT_FOUND_CODE, None),
            E::Params(_) => (INVALID_PARAMS_CODE, None),
            E::Extension(HostError::Refused(ref refusal)) => {
                return Self::owned(
                    REFUSED,
                    refusal.to_string(),
                    Some(json!({"code": refusal.code()})),
                );
            }
            E::NoSession
            | E::NoModel
            | E::Unpickable(..)
            | E::NoTurn
            | E::NoApproval
            | E::TurnEnded
            | E::Library(LibraryError::Unknown { .. })
            | E::Extension(_) => (NOT_FOUND, Some("not_found")),
            E::Library(_) => (INVALID_PARAMS_CODE, None),
            E::TurnUnfinished | E::SessionActive | E::Busy(_) => (BUSY, Some("busy")),
            E::Stopping => {
                return Self::owned(
                    BUSY,
                    error.to_string(),
                    Some(json!({"code": "busy", "stopping": true})),
                );
            }
            E::Config(_) => (BAD_CONFIG, Some("config")),
            E::Storage(_) | E::Audit(_) => (STORAGE, Some("storage")),
            E::Panicked => (INTERNAL_ERROR_CODE, None),
        };
        Self::owned(code, error.to_string(), name.map(|name| json!({"code": name})))
    }
}
