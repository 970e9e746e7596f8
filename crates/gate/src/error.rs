//! Why an operation was refused, or a change to trust.json failed.

use std::{io, path::PathBuf, sync::Arc};

use turnhouse_home::files;
use turnhouse_protocol::{ErrorCode, TurnError};

use crate::trust::{digest::DigestError, file::TrustFileError};

/// Why the gate refused an operation. Each message tells the user what to do about it.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the extension {0} has no grant; review it with `turnhouse trust grant {0}`")]
    NoGrant(String),
    #[error("the files of {0} changed after its grant; review it with `turnhouse trust grant {0}`")]
    Changed(String),
    #[error("[mcp.{0}] changed after its grant; review it with `turnhouse trust grant {0}`")]
    EntryChanged(String),
    #[error("{0} asks for more than its grant gives; review it with `turnhouse trust grant {0}`")]
    AsksForMore(String),
    #[error("the files of {id} cannot be checked against its grant: {source}")]
    Uncheckable { id: String, source: Arc<DigestError> },
    #[error(
        "{target} is disabled{}; `turnhouse trust enable {target}` enables it",
        reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default()
    )]
    Disabled { target: String, reason: Option<String> },
    #[error(
        "every call is refused while {} cannot be read: {source}; {}",
        path.display(),
        source.advice()
    )]
    TrustUnreadable { path: PathBuf, source: Arc<TrustFileError> },
    #[error(
        "the audit log {} cannot be written: {source}; {}",
        path.display(),
        files::advice(source, "nothing runs until it can, so free some space or mend the file")
    )]
    AuditUnavailable { path: PathBuf, source: Arc<io::Error> },
    /// What the log is to say of a request, or a copy of it, cannot be made.
    #[error("{} cannot be used ({source}), so no request is sent; {advice}", path.display())]
    Unwitnessed { path: PathBuf, source: Arc<io::Error>, advice: &'static str },
    /// The events that had to be stored with the record could not be.
    #[error("{}", .0.message)]
    Uncommitted(Arc<TurnError>),
}

impl Refusal {
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::NoGrant(_)
            | Self::Changed(_)
            | Self::EntryChanged(_)
            | Self::AsksForMore(_)
            | Self::Uncheckable { .. } => ErrorCode::Untrusted,
            Self::Disabled { .. } => ErrorCode::TrustDisabled,
            Self::TrustUnreadable { .. } => ErrorCode::TrustUnreadable,
            Self::AuditUnavailable { .. } | Self::Unwitnessed { .. } => ErrorCode::AuditUnavailable,
            Self::Uncommitted(error) => error.code,
        }
    }
}

impl From<Refusal> for TurnError {
    fn from(refusal: Refusal) -> Self {
        Self::new(refusal.code(), refusal)
    }
}

/// Why a change to trust.json was not made.
#[derive(Debug, thiserror::Error)]
pub enum ChangeError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("cannot write {}: {source}", path.display())]
    Write { path: PathBuf, source: io::Error },
    #[error("{0} has no grant; `turnhouse trust list` shows those that have")]
    NotGranted(String),
}

/// Whether a change that has been made to trust.json also reached the audit log.
pub type Recorded = Result<(), Refusal>;
