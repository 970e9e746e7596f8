//! Why a request failed. The kind decides whether the host tries it again.

use std::{error::Error as StdError, io, iter::successors};

use turnhouse_sdk::{
    Error,
    protocol::extension::{ErrorKind, Reply},
};

use crate::{ServerError, Toolset};

/// Why a request to a server gave no reply. Each message is for the user, and none holds a key.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("the host sent no endpoint")]
    NoEndpoint,
    #[error("base_url is not a URL")]
    BaseUrl,
    #[error("this provider's options in config.toml are wrong: {0}")]
    Options(serde_path_to_error::Error<serde_json::Error>),
    #[error("`{0}` is Turnhouse's to set, so take it out")]
    ReservedField(&'static str),
    #[error("the header {0} has a control character, or one that is not ASCII, in its value")]
    Header(String),
    #[error("the key holds a space or a character that is not ASCII; copy it again")]
    Key,
    #[error("the proxy's URL must start with http://, https://, socks5:// or socks5h://")]
    ProxyScheme,
    #[error("the proxy wants a login; put user:password@ in its URL")]
    ProxyLogin,
    #[error(transparent)]
    Setup(#[from] Error),
    #[error("{0}; check base_url, and if the server has a private CA, name it in ca_file")]
    Tls(String),
    #[error("{0}")]
    Connection(String),
    #[error(transparent)]
    Server(#[from] ServerError),
    #[error("the list of models cannot be read; check base_url")]
    Listing,
    #[error("the answer is not a stream of events; check base_url")]
    NotAStream,
    #[error("the answer is in Chat Completions' form; set options = {{ api = \"chat\" }}")]
    ChatInstead,
    #[error("an event is not JSON: {0}")]
    Event(serde_json::Error),
    #[error("the reply has {0}, which cannot be read")]
    Unreadable(String),
    /// It has the reply, which is of use to a caller that has had the server's own events.
    #[error("the reply has only `{0}`, which cannot be read")]
    OnlyUnknown(String, Box<Reply>),
    #[error("{0}")]
    Untranslatable(String),
    #[error("{0} is larger than {1} MiB; set max_tokens to stop the model sooner")]
    TooLarge(&'static str, usize),
    #[error("the reply has more than {0} tool calls; set max_tokens to stop the model sooner")]
    TooManyCalls(usize),
    #[error("the stream ended before the reply did")]
    Cut,
    #[error("the server gave up on the reply, with the reason `{0}`")]
    Abandoned(String),
}

impl RequestError {
    /// Whether the server has nothing at that path for this client, so that asking again is no use.
    pub fn is_missing(&self) -> bool {
        match self {
            Self::Server(error) => error.is_missing(),
            other => matches!(other, Self::Listing),
        }
    }

    /// Whether the server does not speak the API that it was called with.
    pub fn is_unknown_api(&self) -> bool {
        match self {
            Self::Server(error) => error.is_unknown_path(),
            other => matches!(other, Self::NotAStream),
        }
    }

    /// As `into`, for a request with tools, one of which the server may blame.
    pub fn into_error(self, tools: &Toolset) -> Error {
        let kind = match self {
            Self::Server(error) => return error.into_error(tools),
            Self::Key => ErrorKind::Auth,
            Self::Untranslatable(_) => ErrorKind::Untranslatable,
            Self::Connection(_) | Self::Cut | Self::Abandoned(_) => ErrorKind::Unavailable,
            _ => ErrorKind::Other,
        };
        Error::new(self).with_kind(kind)
    }
}

impl From<RequestError> for Error {
    fn from(failure: RequestError) -> Self {
        failure.into_error(&Toolset::default())
    }
}

impl From<reqwest::Error> for RequestError {
    fn from(error: reqwest::Error) -> Self {
        let (message, error) = origin_and_cause(error);
        // The type of this one is private to hyper-util.
        if message.contains("proxy authorization required") {
            return Self::ProxyLogin;
        }
        // rustls reports a failed handshake as invalid data.
        let is_invalid = causes(&error)
            .filter_map(|cause| cause.downcast_ref::<io::Error>())
            .any(|cause| cause.kind() == io::ErrorKind::InvalidData);
        if error.is_builder() || (error.is_connect() && is_invalid) {
            Self::Tls(message)
        } else {
            Self::Connection(message)
        }
    }
}

/// Describes an error, and gives it back with no URL, the rest of which may hold a password.
pub fn origin_and_cause(error: reqwest::Error) -> (String, reqwest::Error) {
    let origin = error.url().map(|url| format!("{}: ", url.origin().ascii_serialization()));
    let error = error.without_url();
    let root_cause = causes(&error).last().map(ToString::to_string).unwrap_or_default();
    (origin.unwrap_or_default() + &root_cause, error)
}

fn causes(error: &reqwest::Error) -> impl Iterator<Item = &(dyn StdError + 'static)> {
    successors(Some(error as &(dyn StdError + 'static)), |&cause| {
        // The `source` of an `io::Error` skips the error that it wraps.
        match cause.downcast_ref::<io::Error>() {
            Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
            None => cause.source(),
        }
    })
}
