//! Why an operation was refused, or a change to trust.json failed.

use std::{io, path::PathBuf, sync::Arc};

use turnhouse_protocol::ErrorCode;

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
        "every call is refused while {} cannot be read: {source}; \
         mend it, or start anew with `turnhouse trust reset`",
        path.display()
    )]
    TrustUnreadable { path: PathBuf, source: Arc<TrustFileError> },
    #[error(
        "the audit log {} cannot be written: {source}; \
         nothing runs until it can, so free some space or mend the file",
        path.display()
    )]
    AuditUnavailable { path: PathBuf, source: Arc<io::Error> },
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
            Self::AuditUnavailable { .. } => ErrorCode::AuditUnavailable,
        }
    }
}

impl From<Refusal> for turnhouse_protocol::TurnError {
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
