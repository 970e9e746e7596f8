//! Why an operation was refused, or a change to trust.json failed.

use std::{io, path::PathBuf, sync::Arc};

use turnhouse_home::files;
use turnhouse_protocol::{ErrorCode, TurnError};

use crate::{
    budget::{LedgerError, OverBudget},
    policy::{Line, PolicyFileError, Verdict},
    trust::{digest::DigestError, file::TrustFileError},
};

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
        "this is the address of {0}, which is disabled under any name; `turnhouse trust enable {0}` enables it"
    )]
    DisabledAddress(String),
    #[error("the policy forbids it: {} ({}); only its administrator can change that", .0.says, .0.line)]
    Forbidden(Verdict),
    #[error(
        "every call is refused while the policy {} cannot be read: {source}; ask its administrator to mend it",
        path.display()
    )]
    PolicyUnreadable { path: PathBuf, source: Arc<PolicyFileError> },
    #[error("the key is unknown, or has been revoked; `turnhouse key create` makes one")]
    NoKey,
    #[error("the key {key} may not use {model}; `turnhouse key list` shows what it may")]
    KeyLacksModel { key: String, model: String },
    #[error(
        "{0} is not among the models that this turn may call; for a job, the worker's `models` under [jobs] names those"
    )]
    NotAmongModels(String),
    #[error(
        "every call is refused until this machine has had the team's policy once; `turnhouse team status` says what is in the way"
    )]
    NoTeamPolicy,
    #[error("this call is under a budget of the team, which cannot be counted: {0}")]
    TeamUnreachable(LedgerError),
    #[error("{}; `turnhouse budget` shows what is left", .0.why)]
    OverBudget(OverBudget),
    #[error(
        "a budget limits cost ({line}), and the price of this model is not known; add [prices.\"{model}\"] to {file}"
    )]
    Unpriced { model: String, line: Line, file: &'static str },
    #[error("budgets are counted from {}, which cannot be read: {source}; mend it", path.display())]
    Uncounted { path: PathBuf, source: Arc<io::Error> },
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
            Self::Disabled { .. } | Self::DisabledAddress(_) => ErrorCode::TrustDisabled,
            Self::Forbidden(_)
            | Self::PolicyUnreadable { .. }
            | Self::NoKey
            | Self::NotAmongModels(_)
            | Self::NoTeamPolicy
            | Self::TeamUnreachable(_)
            | Self::KeyLacksModel { .. } => ErrorCode::PolicyDenied,
            Self::OverBudget(_) | Self::Unpriced { .. } => ErrorCode::BudgetExceeded,
            Self::TrustUnreadable { .. } => ErrorCode::TrustUnreadable,
            Self::AuditUnavailable { .. } | Self::Unwitnessed { .. } | Self::Uncounted { .. } => {
                ErrorCode::AuditUnavailable
            }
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
    #[error("there is a key named {0} already; revoke it, or choose another name")]
    KeyExists(String),
    #[error("there is no key named {0}; `turnhouse key list` shows those that there are")]
    NoSuchKey(String),
}

/// Whether a change that has been made to trust.json also reached the audit log.
pub type Recorded = Result<(), Refusal>;
