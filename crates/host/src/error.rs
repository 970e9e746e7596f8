//! Why a sidecar could not be started or called.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use turnhouse_egress::RelayError;
use turnhouse_gate::{PermitMismatch, Refusal};
use turnhouse_home::{paths::Overlap, text};
use turnhouse_process::sandbox::Unenforceable;
use turnhouse_protocol::{
    ErrorCode, TurnError,
    extension::{ErrorData, ErrorKind},
};

use crate::discovery::error::ManifestError;

const MAX_DETAIL_BYTES: usize = 4096;

/// Why the host could not do what it was asked. Its message is safe to log: whatever the sidecar
/// wrote is in [`detail`](Self::detail).
#[derive(Clone, Debug, thiserror::Error)]
pub enum HostError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The caller's permit names another sidecar or another request. Nothing was sent.
    #[error(transparent)]
    WrongPermit(#[from] PermitMismatch),
    #[error("there is no extension named {0}; `turnhouse ext list` shows those that exist")]
    NoExtension(String),
    #[error(
        "{plugin} has no provider named {provider}; `turnhouse models` shows what it has, and an \
         endpoint is added to config.toml as [providers.{provider}]"
    )]
    NoProvider { plugin: String, provider: String },
    #[error("a model id starts with its plugin; try {plugin}:{model}")]
    NoPlugin { plugin: String, model: String },
    #[error("there is no model {0}; `turnhouse models` shows those that exist")]
    NoModel(String),
    #[error(
        "there is no model {0}: a model id is plugin:provider:model, or a name from [aliases] in \
         config.toml; `turnhouse models` lists them"
    )]
    NoAlias(String),
    #[error("{id} {source}")]
    Destination { id: String, source: DestinationError },
    #[error("the extension {id} is invalid: {source}")]
    Manifest { id: String, source: Arc<ManifestError> },
    /// `detail` is what the sidecar wrote, which is kept out of messages and logs.
    #[error("the sidecar {id} {fault}")]
    Sidecar { id: String, fault: Fault, detail: Option<String> },
    #[error(
        "{0}; it keeps failing, and is started again after a pause (`turnhouse ext logs` shows why)"
    )]
    BackingOff(Arc<HostError>),
    /// `reason` is what the hook wrote.
    #[error(
        "the extension {id} blocked this, so nothing was sent. The model will not see this turn again"
    )]
    Blocked { id: String, reason: String },
    #[error(
        "nothing was sent, since the before_request hook of {id} could not answer: {source}. Mend it, revoke its \
         grant, or set `optional = true` under [extensions.{id}] in config.toml"
    )]
    Unguarded { id: String, source: Arc<HostError> },
    /// The caller's own words for what only its original request could carry.
    #[error("{0}")]
    Untranslatable(String),
    #[error("the daemon is stopping")]
    Stopping,
}

impl HostError {
    /// What the sidecar wrote about the failure, with known secrets redacted.
    pub fn detail(&self) -> Option<&str> {
        match self {
            Self::Sidecar { detail, .. } => Some(text::cut(detail.as_deref()?, MAX_DETAIL_BYTES)),
            Self::Blocked { reason, .. } => Some(text::cut(reason, MAX_DETAIL_BYTES)),
            Self::Unguarded { source, .. } => source.detail(),
            _ => None,
        }
    }

    /// The kind of error that the sidecar answered with, if it answered.
    pub fn reported(&self) -> Option<&ErrorData> {
        match self {
            Self::Sidecar { fault: Fault::Reported(data) | Fault::Abandoned(data), .. } => {
                Some(data)
            }
            _ => None,
        }
    }

    /// Whether a process ran and failed, so that a restart after a pause may help. Other failures
    /// are found cheaply before a spawn, so they need no pause.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self, Self::Sidecar { fault, .. } if !fault.is_misconfiguration())
    }

    /// The code that clients and the audit log get for this.
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Refused(refusal) => refusal.code(),
            Self::WrongPermit(_) => ErrorCode::Untrusted,
            Self::NoExtension(_)
            | Self::NoProvider { .. }
            | Self::NoPlugin { .. }
            | Self::NoAlias(_)
            | Self::NoModel(_) => ErrorCode::ModelUnknown,
            Self::Manifest { .. } | Self::BackingOff(_) => ErrorCode::SidecarUnavailable,
            Self::Destination { .. } | Self::Untranslatable(_) => ErrorCode::ProviderError,
            Self::Blocked { .. } => ErrorCode::Blocked,
            Self::Unguarded { .. } => ErrorCode::GuardUnavailable,
            Self::Stopping => ErrorCode::Interrupted,
            Self::Sidecar { fault, .. } => match fault {
                Fault::Unconfinable { .. } => ErrorCode::Untrusted,
                Fault::Spawn { .. }
                | Fault::NoProgram(_)
                | Fault::OnlyText
                | Fault::SignIn
                | Fault::ConfigMissing { .. }
                | Fault::ForeignKey(_)
                | Fault::Unset(_)
                | Fault::NotReady
                | Fault::ToolChanged
                | Fault::HeldByAncestor
                | Fault::DataFolder { .. }
                | Fault::DiedStarting(_)
                | Fault::SilentStart(_)
                | Fault::Version { .. }
                | Fault::Handshake(_)
                | Fault::Unpermitted(_) => ErrorCode::SidecarUnavailable,
                Fault::Died(_) => ErrorCode::SidecarCrashed,
                Fault::Reported(data) if data.kind == ErrorKind::ContextOverflow => {
                    ErrorCode::ContextOverflow
                }
                Fault::RequestTooLarge(_) => ErrorCode::ContextOverflow,
                Fault::Reported(data) if data.kind == ErrorKind::Refused => ErrorCode::Refused,
                Fault::Reported(_) | Fault::Abandoned(_) | Fault::BadReply(_) => {
                    ErrorCode::ProviderError
                }
                Fault::Idle(_) | Fault::Slow(_) | Fault::Hung => ErrorCode::Timeout,
                Fault::Flood(_) => ErrorCode::BudgetExceeded,
            },
        }
    }
}

impl From<HostError> for TurnError {
    fn from(error: HostError) -> Self {
        let mut turn_error = Self::new(error.code(), &error);
        turn_error.detail = error.detail().map(str::to_owned);
        turn_error
    }
}

/// What went wrong with a sidecar. Each reads as the end of "the sidecar ID …".
#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    #[error("could not be started with `{command}`: {source}")]
    Spawn { command: String, source: Arc<io::Error> },
    #[error(
        "needs the program `{0}`, which is not executable or not on the daemon's PATH; after `turnhouse stop`, the next daemon has your shell's"
    )]
    NoProgram(String),
    #[error(
        "cannot be sandboxed: {source}; change that, or let it run with all of your rights by \
         `turnhouse trust grant {id} --no-sandbox`"
    )]
    Unconfinable { id: String, source: ConfineError },
    #[error(
        "needs its config key `{key}`; {}set it under [extensions.ID.config] in config.toml",
        variable.as_ref().map(|name| format!("export {name}, or ")).unwrap_or_default()
    )]
    ConfigMissing { key: String, variable: Option<String> },
    #[error("asks for {0}, which holds the key of another plugin's endpoint")]
    ForeignKey(String),
    #[error("needs the variable {0}; export it, and run the command again")]
    Unset(String),
    #[error("is only text, and has no process")]
    OnlyText,
    #[error("could not sign in to its server")]
    SignIn,
    #[error("is still starting")]
    NotReady,
    #[error("did not end a canceled request")]
    Hung,
    #[error("did not answer within {0:?}")]
    Slow(Duration),
    #[error(
        "has no room for this request, which a running call is waiting for; it needs a higher \
         max_concurrency"
    )]
    HeldByAncestor,
    #[error("no longer has that tool as it was offered")]
    ToolChanged,
    #[error("cannot be given its data folder {}: {source}", path.display())]
    DataFolder { path: PathBuf, source: Arc<io::Error> },
    #[error("ended before it was ready: {0}")]
    DiedStarting(String),
    #[error("did not answer `initialize` within {0:?}")]
    SilentStart(Duration),
    #[error("speaks protocol version {found}, but its manifest says {expected}")]
    Version { expected: u32, found: u64 },
    #[error("could not be initialized: {0}")]
    Handshake(&'static str),
    #[error("registers something that needs the permission {0}, which its grant does not give")]
    Unpermitted(String),
    #[error("ended unexpectedly: {0}")]
    Died(String),
    #[error("reported {}", describe(.0.kind))]
    Reported(Box<ErrorData>),
    #[error("reported that the provider gave up on its reply; try again")]
    Abandoned(Box<ErrorData>),
    #[error("sent a reply that {0}")]
    BadReply(&'static str),
    #[error(
        "sent nothing for {0:?}; the limit is stream_idle_ms, or the provider's first_token_ms and idle_ms"
    )]
    Idle(Duration),
    #[error("sent a reply of more than {0} bytes; the limit is max_response_bytes")]
    Flood(u64),
    #[error(
        "cannot be sent a request of more than {0} bytes; shorten the prompt, or raise max_frame_bytes"
    )]
    RequestTooLarge(usize),
}

impl Fault {
    pub(crate) fn spawn(command: &str, source: io::Error) -> Self {
        Self::Spawn { command: command.to_owned(), source: source.into() }
    }

    /// Whether this is found while preparing a launch, before any process runs.
    fn is_misconfiguration(&self) -> bool {
        matches!(
            self,
            Self::NoProgram(_)
                | Self::OnlyText
                | Self::Unconfinable { .. }
                | Self::ConfigMissing { .. }
                | Self::ForeignKey(_)
                | Self::Unset(_)
        )
    }
}

fn describe(kind: ErrorKind) -> &'static str {
    match kind {
        ErrorKind::RateLimited => "a rate limit; wait, then try again",
        ErrorKind::Overloaded => "that the provider is overloaded; try again",
        ErrorKind::Unavailable => {
            "that the provider is unavailable; check its address, and that it can be reached"
        }
        ErrorKind::Auth => {
            "a missing or rejected key; `turnhouse models` shows where keys come from"
        }
        ErrorKind::ContextOverflow => {
            "that the request is too long for the model; shorten the prompt, or use a model with a larger context window"
        }
        ErrorKind::Refused => {
            "that the provider refused the prompt. The model will not see this turn again, but what its tools did stays done. Reword it, use another model, or leave out an earlier turn with `turnhouse session fork --turn`"
        }
        ErrorKind::InvalidRequest | ErrorKind::StaleThinking => "that the request cannot be served",
        _ => "an error",
    }
}

/// Why a grant cannot be turned into a sandbox.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ConfineError {
    #[error(transparent)]
    Unenforceable(#[from] Unenforceable),
    #[error(transparent)]
    Overlap(#[from] Overlap),
    #[error("{0} no longer leads where it did at the grant, which has to be given anew")]
    Moved(String),
}

/// Why a provider's endpoint cannot be used. Each reads as the end of "PLUGIN:PROVIDER …".
#[derive(Clone, Debug, thiserror::Error)]
pub enum DestinationError {
    #[error("has no key; export {0}")]
    NoKey(String),
    #[error("needs the variable {variable} for its header {header}; export it")]
    HeaderUnset { header: String, variable: String },
    #[error("cannot use {0}, each line of which must be `Name: value`")]
    HeaderList(&'static str),
    #[error(
        "has headers in config.toml, which go to no address from a variable; put base_url beside \
         them, or unset {0}"
    )]
    HeadersElsewhere(&'static str),
    #[error("cannot use its {setting} {}: {source}", path.display())]
    File { setting: &'static str, path: PathBuf, source: Arc<io::Error> },
    #[error("got no key from its api_key_command: {0}; run it yourself to see why")]
    Command(Arc<io::Error>),
    #[error("cannot be reached without its key being shown: {0}")]
    Relay(Arc<RelayError>),
}
