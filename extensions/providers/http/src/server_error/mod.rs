//! An error that a server sent, as a kind that the host knows.

#[cfg(test)]
mod tests;
mod wait;
mod wording;

use std::time::Duration;

use reqwest::{StatusCode, header::HeaderMap};
use serde_json::Value;
use turnhouse_sdk::{
    Error,
    protocol::extension::{Blame, ErrorKind},
};

use self::wording::Wording;
use crate::Toolset;

/// An error from a server, sorted by its status and its words.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ServerError {
    message: String,
    /// That of the response, or the one that an error inside a stream stands for.
    status: Option<u16>,
    wording: Wording,
    kind: ErrorKind,
    retry_after: Option<Duration>,
    /// Its own `code` and `param`, for a caller that knows its API.
    labels: Box<[Option<String>; 2]>,
}

impl ServerError {
    /// The error in an event or a body that came with the status 200, if it has one.
    pub(crate) fn within(json: &Value) -> Option<Self> {
        let error = error_in(json)?;
        let code = error["code"].as_u64().or_else(|| error["code"].as_str()?.parse().ok());
        let status = code.filter(|code| (400..600).contains(code)).map(|code| code as u16);
        Some(Self::new(status.or_else(|| status_of_label(error)), error, error))
    }

    pub(crate) fn of_response(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let json = serde_json::from_slice(body)
            .unwrap_or_else(|_| Value::from(String::from_utf8_lossy(body).trim()));
        let mut error = Self::new(Some(status.as_u16()), error_in(&json).unwrap_or(&json), &json);
        let advice = if status.is_redirection() { " (not followed; check base_url)" } else { "" };
        error.message = format!("HTTP {}{advice}: {}", status.as_u16(), error.message);
        error.retry_after = wait::in_headers(headers).or(error.retry_after);

        use ErrorKind::{InvalidRequest, Other, Overloaded, RateLimited, Unavailable};
        error.kind = match (headers.get("x-should-retry").map(|it| it.as_bytes()), error.kind) {
            (Some(b"true"), InvalidRequest | Other) => Unavailable,
            (Some(b"false"), RateLimited | Overloaded | Unavailable) => Other,
            (_, kind) => kind,
        };
        error
    }

    /// `whole` is the body around the error, where some servers put its code.
    fn new(status: Option<u16>, error: &Value, whole: &Value) -> Self {
        let mut message = (error["message"].as_str().or(error.as_str()))
            .map_or_else(|| error.to_string(), str::to_owned);
        // OpenRouter's own message says only that the provider behind it failed.
        if let Some(upstream) = error["metadata"]["raw"].as_str() {
            message = format!("{message}: {upstream}");
        }
        let wording = Wording::of(whole);
        Self {
            message,
            status,
            kind: wording.kind(status),
            wording,
            retry_after: wait::in_error(error),
            labels: ["code", "param"].map(|name| label(&error[name])).into(),
        }
    }

    /// Whether the server will not serve this path to this client, so that asking again is no use.
    pub(crate) fn is_missing(&self) -> bool {
        matches!(self.status, Some(400..=405 | 501))
    }

    pub fn is_invalid_request(&self) -> bool {
        self.kind == ErrorKind::InvalidRequest
    }

    /// Whether the server may have no such API, as opposed to no such model.
    pub(crate) fn is_unknown_path(&self) -> bool {
        let is_understood = matches!(
            self.kind,
            ErrorKind::Refused | ErrorKind::StaleThinking | ErrorKind::ContextOverflow
        );
        !is_understood && self.wording.says_no_such_path(self.status)
    }

    /// Whether the server rejected the request with one of these phrases, which must be in lower
    /// case.
    pub fn rejects_with(&self, phrases: &[&str]) -> bool {
        matches!(self.status, Some(400 | 404 | 422 | 500)) && self.says(phrases)
    }

    /// Whether the server does not know the field that has one of these names. A value that is only
    /// out of range does not count, since that is the user's to correct.
    pub fn objects_to(&self, mentions: &[&str]) -> bool {
        self.kind == ErrorKind::InvalidRequest
            && self.says(mentions)
            && self.wording.says_unsupported()
    }

    fn says(&self, phrases: &[&str]) -> bool {
        self.wording.says(phrases)
    }

    /// The error as the host takes it. `tools` are those of the request, one of which may be to
    /// blame.
    pub(crate) fn into_error(self, tools: &Toolset) -> Error {
        let advice = self.wording.advice().map(|it| format!("; {it}")).unwrap_or_default();
        let mut error = Error::new(format!("{}{advice}", self.message)).with_kind(self.kind);
        let [code, param] = *self.labels.clone();
        error = error.with_labels(code, param);
        if let Some(wait) = self.retry_after {
            error = error.with_retry_after(wait);
        }
        match self.blame(tools) {
            Some(blame) => error.with_blame(blame),
            None => error,
        }
    }

    fn blame(&self, tools: &Toolset) -> Option<Blame> {
        self.wording.blame(self.status, tools).filter(|_| self.kind == ErrorKind::InvalidRequest)
    }
}

/// None if it could be more than a name.
fn label(value: &Value) -> Option<String> {
    let is_plain = |it: u8| it.is_ascii_alphanumeric() || b"_.[]".contains(&it);
    value.as_str().filter(|text| text.len() <= 64 && text.bytes().all(is_plain)).map(Into::into)
}

fn error_in(json: &Value) -> Option<&Value> {
    // Gemini wraps it in an array, and the Responses API in the response that failed.
    let json = json.get(0).unwrap_or(json);
    let wrapped = [&json["error"], &json["response"]["error"], &json["choices"][0]["error"]];
    // Mistral, older vLLM and an event of the Responses API do not wrap it at all.
    let is_bare = json["object"] == "error" || json["type"] == "error";
    wrapped.into_iter().find(|error| !error.is_null()).or(is_bare.then_some(json))
}

/// Labels vary, as in `server_is_overloaded` and `overloaded_error`, so a part of one is enough.
fn status_of_label(error: &Value) -> Option<u16> {
    const LABELS: [(&str, u16); 15] = [
        ("overloaded", 529),
        ("slow_down", 529),
        ("capacity", 529),
        ("rate_limit", 429),
        ("resource_exhausted", 429),
        ("quota", 402),
        ("billing", 402),
        ("authentication", 401),
        ("permission", 401),
        ("invalid", 400),
        ("image", 400),
        ("api_error", 500),
        ("server_error", 500),
        ("unavailable", 500),
        ("timeout", 500),
    ];
    ["code", "type", "status"].into_iter().find_map(|key| {
        let label = error[key].as_str()?.to_lowercase();
        LABELS.into_iter().find(|(part, _)| label.contains(part)).map(|(_, status)| status)
    })
}
