//! The JSON-RPC envelope. Params and results stay raw JSON, for whoever knows their types.

use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Value, value::RawValue};

/// The id of a request from the other side, echoed back as it came.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct RequestId(Box<RawValue>);

impl RequestId {
    pub fn as_number(&self) -> Option<u64> {
        self.0.get().parse().ok()
    }
}

/// What the other side sends of its own accord.
#[derive(Debug)]
pub enum Incoming {
    Request {
        id: RequestId,
        method: String,
        params: Box<RawValue>,
    },
    Notification {
        method: String,
        params: Box<RawValue>,
    },
    /// Text that is not JSON-RPC.
    Stray(Vec<u8>),
}

/// A JSON-RPC error object.
#[derive(Clone, Debug, Serialize, thiserror::Error)]
#[error("{message}")]
pub struct RemoteError {
    pub code: i64,
    pub message: String,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub data: Value,
}

impl RemoteError {
    pub const METHOD_NOT_FOUND: i64 = -32601;
    pub const INVALID_PARAMS: i64 = -32602;
    pub const SERVER_ERROR: i64 = -32000;
    pub const CANCELED: i64 = -32800;

    pub fn new(code: i64, message: impl ToString) -> Self {
        Self { code, message: message.to_string(), data: Value::Null }
    }

    pub fn method_not_found() -> Self {
        Self::new(Self::METHOD_NOT_FOUND, "method not found")
    }

    /// Hand-written peers send errors of every shape, and each must still end its call.
    fn from_any(error: &RawValue) -> Self {
        let error: Value = serde_json::from_str(error.get()).unwrap_or_default();
        let message = error["message"].as_str().or(error.as_str());
        Self {
            code: error["code"].as_i64().unwrap_or(Self::SERVER_ERROR),
            message: message.unwrap_or("an error with no message").to_owned(),
            data: error["data"].clone(),
        }
    }
}

/// A frame, sorted by which of the envelope's fields it has.
pub(crate) enum Parsed<'a> {
    Request {
        id: RequestId,
        method: String,
        params: &'a RawValue,
    },
    Notification {
        method: String,
        params: &'a RawValue,
    },
    Response {
        id: u64,
        outcome: Result<&'a RawValue, RemoteError>,
    },
    /// An error with a null id: the other side could not tell which request it was refusing.
    Complaint(RemoteError),
    /// JSON that is no JSON-RPC message, or a response to an id that cannot be ours.
    NotRpc,
    NotJson,
}

pub(crate) fn parse(frame: &[u8]) -> Parsed<'_> {
    #[derive(Deserialize)]
    struct Envelope<'a> {
        #[serde(borrow)]
        id: Option<&'a RawValue>,
        method: Option<String>,
        params: Option<&'a RawValue>,
        result: Option<&'a RawValue>,
        error: Option<&'a RawValue>,
    }

    // serde would take an array's items for the fields, in their order.
    let is_an_object = frame.trim_ascii_start().starts_with(b"{");
    let Some(Ok(Envelope { id, method, params, result, error })) =
        is_an_object.then(|| serde_json::from_slice(frame))
    else {
        return serde_json::from_slice(frame).map_or(Parsed::NotJson, |IgnoredAny| Parsed::NotRpc);
    };
    let params = params.unwrap_or(RawValue::NULL);
    let error = error.map(RemoteError::from_any);
    match (id, method) {
        (Some(id), Some(method)) => {
            Parsed::Request { id: RequestId(id.to_owned()), method, params }
        }
        (None, Some(method)) => Parsed::Notification { method, params },
        (Some(id), None) => match id.get().parse() {
            Ok(id) => Parsed::Response {
                id,
                outcome: error.map_or(Ok(result.unwrap_or(RawValue::NULL)), Err),
            },
            Err(_) => Parsed::NotRpc,
        },
        (None, None) => error.map_or(Parsed::NotRpc, Parsed::Complaint),
    }
}

/// A message to send.
#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Outgoing<'a, T: ?Sized> {
    Request { id: u64, method: &'a str, params: &'a T },
    Notification { method: &'a str, params: &'a T },
    Result { id: &'a RequestId, result: &'a T },
    Error { id: &'a RequestId, error: &'a RemoteError },
}

impl<T: Serialize + ?Sized> Outgoing<'_, T> {
    pub(crate) fn to_bytes(&self) -> serde_json::Result<Vec<u8>> {
        #[derive(Serialize)]
        struct Versioned<'a, M> {
            jsonrpc: &'static str,
            #[serde(flatten)]
            message: &'a M,
        }
        serde_json::to_vec(&Versioned { jsonrpc: "2.0", message: self })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_array_answers_no_call() {
        assert!(matches!(parse(b" [1, null, null, 2, null]"), Parsed::NotRpc));
        assert!(matches!(parse(b"[1, null, null, 2, null, 3]"), Parsed::NotRpc));
    }
}
