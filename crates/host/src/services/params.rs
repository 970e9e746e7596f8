//! Refusing a request whose params are not acceptable.

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use turnhouse_rpc::RemoteError;

pub(super) fn parse<T: DeserializeOwned>(params: &RawValue) -> Result<T, RemoteError> {
    serde_json::from_str(params.get()).map_err(invalid)
}

pub(super) fn require(holds: bool, otherwise: &str) -> Result<(), RemoteError> {
    if holds { Ok(()) } else { Err(invalid(otherwise)) }
}

pub(super) fn invalid(message: impl ToString) -> RemoteError {
    RemoteError::new(RemoteError::INVALID_PARAMS, message)
}
