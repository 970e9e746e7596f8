//! All that can go wrong, in words for the user and as the kinds that the host acts on.

use std::{
    fmt, io,
    path::{Path, PathBuf},
    time::Duration,
};

use reqwest::StatusCode;
use turnhouse_sdk::{Error, protocol::extension::ErrorKind};

const MIB: u64 = 1024 * 1024;
const USE_A_SERVER: &str = "serve it with llama.cpp or Ollama and use the openai provider";

/// Why a model could not be fetched, loaded or run.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LocalError {
    #[error("the host sent no endpoint")]
    NoEndpoint,
    #[error("{0}; correct this provider's settings")]
    Settings(String),
    #[error("{0:?} is not a model's name; write OWNER/NAME or OWNER/NAME@REVISION")]
    BadName(String),
    #[error("{0:?} is not the absolute path of a folder; write local:dir:/path/to/model")]
    NoFolder(String),

    #[error("{0} is not in the cache, and offline mode is on; turn it off for one call")]
    Offline(String),
    #[error("the hub has no model {0}; check the name, and set HF_TOKEN if it is private")]
    NoSuchModel(String),
    #[error(
        "the hub refuses access to {0}; accept the model's terms on its page, and set HF_TOKEN to \
         a valid token of that account"
    )]
    Gated(String),
    #[error("the hub answered HTTP {status}")]
    Status { status: StatusCode, retry_after: Option<Duration> },
    #[error("the download failed ({0}); check the network, the proxy and HF_ENDPOINT")]
    Transport(String),
    #[error("the answer is not a Hugging Face hub's ({0}); check HF_ENDPOINT or base_url")]
    NotAHub(String),
    #[error("the download of {0} does not match the hub's checksum, and was discarded")]
    Checksum(String),
    #[error("{}: {source}; check the free space and permissions there", path.display())]
    Io { path: PathBuf, source: io::Error },

    #[error("the model has no {0}; it must be in the Transformers format, with safetensors")]
    Missing(String),
    #[error("{} is damaged ({reason}); replace it, or delete the model from the cache", path.display())]
    Damaged { path: PathBuf, reason: String },
    #[error("{0} is not supported; choose an unquantized Llama model, or {USE_A_SERVER}")]
    Unsupported(String),
    #[error("the model has no chat template; choose its instruct variant")]
    NoTemplate,
    #[error("the model's chat template failed ({0}); correct it in chat_template.jinja")]
    Template(#[from] minijinja::Error),
    #[error(
        "the model needs {} MiB of memory and {} MiB are available; choose a smaller one, or \
         {USE_A_SERVER}", needed / MIB, available / MIB
    )]
    TooLarge { needed: u64, available: u64 },
    #[error("the prompt leaves no room for a reply in the model's {window} tokens; shorten it")]
    Overflow { window: usize },

    #[error("the tokenizer failed: {0}")]
    Tokenizer(#[from] tokenizers::Error),
    #[error("the model failed: {0}")]
    Shape(#[from] ndarray::ShapeError),
    #[error("a worker thread failed: {0}")]
    Worker(#[from] tokio::task::JoinError),
    #[error("canceled")]
    Canceled,
}

impl LocalError {
    pub(crate) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        |source| Self::Io { path: path.to_owned(), source }
    }

    pub(crate) fn damaged(path: &Path, reason: impl fmt::Display) -> Self {
        Self::Damaged { path: path.to_owned(), reason: reason.to_string() }
    }

    fn kind(&self) -> ErrorKind {
        match self {
            Self::Gated(_) => ErrorKind::Auth,
            Self::Overflow { .. } => ErrorKind::ContextOverflow,
            Self::Transport(_) | Self::Checksum(_) => ErrorKind::Unavailable,
            Self::Status { status, .. } => match status.as_u16() {
                429 => ErrorKind::RateLimited,
                408 | 500.. => ErrorKind::Unavailable,
                _ => ErrorKind::InvalidRequest,
            },
            Self::Io { .. } | Self::Tokenizer(_) | Self::Shape(_) | Self::Worker(_) => {
                ErrorKind::Other
            }
            _ => ErrorKind::InvalidRequest,
        }
    }
}

impl From<reqwest::Error> for LocalError {
    fn from(error: reqwest::Error) -> Self {
        Self::Transport(turnhouse_http::origin_and_cause(error).0)
    }
}

impl From<LocalError> for Error {
    fn from(failure: LocalError) -> Self {
        let error = Self::new(&failure).with_kind(failure.kind());
        match failure {
            LocalError::Status { retry_after: Some(wait), .. } => error.with_retry_after(wait),
            _ => error,
        }
    }
}
