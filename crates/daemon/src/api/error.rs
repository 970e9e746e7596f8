use jsonrpsee::types::{
    ErrorObjectOwned,
    error::{
        INTERNAL_ERROR_CODE, INVALID_PARAMS_CODE, INVALID_REQUEST_CODE, METHOD_NOT_FOUND_CODE,
        PARSE_ERROR_CODE,
    },
};
use serde_json::json;
use turnhouse_agents::LibraryError;
use turnhouse_gate::{ChangeError, Refusal};
use turnhouse_host::HostError;
use turnhouse_index::IndexError;
use turnhouse_protocol::api::error_code::{BAD_CONFIG, BUSY, NOT_FOUND, REFUSED, STORAGE};
use turnhouse_sessions::SessionError;
use turnhouse_store::StoreError;

use crate::{config::ConfigError, models::PickError};

/// Why a request failed. Its message is for the user, and the code that it maps to for programs.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ApiError {
    #[error("the line is not JSON ({0}); send one JSON-RPC 2.0 object a line")]
    NotJson(String),
    #[error("the line is longer than the limit of {0} bytes")]
    TooLong(usize),
    #[error("the request is nested deeper than the limit of {0} levels")]
    TooDeep(usize),
    #[error("the request holds more than the limit of {} JSON values", turnhouse_rpc::MAX_VALUES)]
    TooDense,
    #[error("the request is invalid: {0}")]
    Request(&'static str),
    #[error("there is no such method; the nearest is {0}")]
    NoMethod(String),
    #[error("invalid params: {0}")]
    Params(String),
    #[error("the session has no such process; `turnhouse session ps` lists them")]
    NoProcess,
    #[error("this request widens the sandbox; subscribe with `approver` and `widen` to answer it")]
    NoWidener,
    #[error("busy: there are too many {0}; try again when some have ended")]
    Busy(&'static str),
    #[error(transparent)]
    Session(SessionError),
    #[error(transparent)]
    Pick(PickError),
    #[error(transparent)]
    Extension(#[from] HostError),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("the audit log cannot be read: {0}")]
    Audit(std::io::Error),
    #[error(transparent)]
    Index(#[from] IndexError),
    #[error("the audit log has no such call to a model; `turnhouse audit list` gives their ids")]
    NoCall,
    #[error(transparent)]
    Trust(#[from] ChangeError),
    #[error(transparent)]
    Library(#[from] LibraryError),
    #[error(transparent)]
    Storage(#[from] StoreError),
    #[error("the daemon failed on this request; `turnhouse logs` says where")]
    Panicked,
}

impl From<SessionError> for ApiError {
    fn from(error: SessionError) -> Self {
        match error {
            SessionError::Prompt(invalid) => Self::Params(invalid.to_string()),
            error => Self::Session(error),
        }
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        Self::Extension(refusal.into())
    }
}

impl From<PickError> for ApiError {
    fn from(error: PickError) -> Self {
        match error {
            PickError::Host(error) => Self::Extension(error),
            error => Self::Pick(error),
        }
    }
}

impl From<ApiError> for ErrorObjectOwned {
    fn from(error: ApiError) -> Self {
        use ApiError as E;
        use SessionError as S;
        let named = |code: i32, name: &str| (code, Some(json!({"code": name})));
        let (code, data) = match &error {
            E::NotJson(_) => (PARSE_ERROR_CODE, None),
            E::TooLong(_) | E::TooDeep(_) | E::Request(_) => (INVALID_REQUEST_CODE, None),
            E::NoMethod(_) => (METHOD_NOT_FOUND_CODE, None),
            E::Extension(HostError::Refused(refusal)) | E::Trust(ChangeError::Refused(refusal)) => {
                (REFUSED, Some(json!({"code": refusal.code()})))
            }
            E::Session(
                S::NoSession
                | S::NoTurn
                | S::NoApproval
                | S::NoToolRequest
                | S::TurnEnded
                | S::NoLease
                | S::NothingToUndo
                | S::NothingToRedo,
            )
            | E::NoProcess
            | E::NoCall
            | E::Trust(ChangeError::NotGranted(_))
            | E::NoWidener
            | E::Pick(_)
            | E::Library(LibraryError::Unknown { .. })
            | E::Extension(_) => named(NOT_FOUND, "not_found"),
            E::Params(_)
            | E::TooDense
            | E::Session(S::Prompt(_) | S::History(_) | S::Ambiguous(_) | S::StaysReadOnly)
            | E::Library(_) => (INVALID_PARAMS_CODE, None),
            E::Busy(_) | E::Session(S::Busy(_) | S::TurnUnfinished | S::SessionActive) => {
                named(BUSY, "busy")
            }
            E::Session(S::Stopping) => (BUSY, Some(json!({"code": "busy", "stopping": true}))),
            E::Session(S::Workspace(error)) => (
                if error.code.is_refusal() { REFUSED } else { STORAGE },
                Some(json!({"code": error.code})),
            ),
            E::Config(_) => named(BAD_CONFIG, "config"),
            E::Storage(_)
            | E::Session(S::Storage(_) | S::DamagedSettings)
            | E::Audit(_)
            | E::Index(_)
            | E::Trust(_) => named(STORAGE, "storage"),
            E::Panicked => (INTERNAL_ERROR_CODE, None),
        };
        Self::owned(code, error.to_string(), data)
    }
}
