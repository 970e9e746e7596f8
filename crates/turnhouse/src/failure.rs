//! Why a command failed, and the exit code that says so.

use std::{io, path::PathBuf, process::ExitCode};

use turnhouse_client::{Error as ClientError, display};
use turnhouse_daemon::{ConfigError, DaemonError, RecordsError};
use turnhouse_gate::{ChangeError, Refusal, audit::Fault, trust::DigestError};
use turnhouse_home::HomeError;
use turnhouse_host::{HostError, manifest::ManifestError};
use turnhouse_jobs::QueueError;
use turnhouse_protocol::{TurnError, api::error_code::REFUSED};
use turnhouse_rpc::RemoteError;

use crate::{backup::BackupError, commands::mcp::ImportError, install::InstallError, ui::terminal};

/// Why a command failed. Each message says what to do next, where there is something to do.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("{0}")]
    Usage(String),
    #[error("{}", display::turn_error(.0))]
    Turn(TurnError),
    #[error("canceled")]
    Canceled,
    #[error("the terminal was closed, so the turn is canceled")]
    HungUp,
    #[error("the turn completed, but not strictly: {0}")]
    NotStrict(String),
    #[error("problems found: {0}")]
    ProblemsFound(usize),
    #[error(transparent)]
    Install(#[from] InstallError),
    #[error("the sign-in failed: {0}")]
    SignIn(String),
    #[error("cannot copy {}: {source}", folder.display())]
    Copy { folder: PathBuf, source: io::Error },
    #[error("cannot make {}: {source}", folder.display())]
    Create { folder: PathBuf, source: io::Error },
    #[error("{} was not written by `turnhouse service install`; move it away first", .0.display())]
    ForeignUnit(PathBuf),
    #[error("cannot import {}: {source}", path.display())]
    Import { path: PathBuf, source: ImportError },
    #[error(
        "the daemon was started without the policy {} that TURNHOUSE_POLICY names; run `turnhouse stop`, and try again",
        .0.display()
    )]
    PolicyNotInForce(PathBuf),
    #[error("{0} of {1} jobs did not complete")]
    Jobs(usize, usize),
    #[error(
        "{0} stayed: a session's jobs are deleted together, once all have ended, by the machine that submitted them"
    )]
    JobsKept(String),
    #[error(
        "{job} is {state}, and has no such request that is open; `turnhouse job list --state waiting` shows who has"
    )]
    NoRequest { job: String, state: turnhouse_jobs::State },
    #[error("the audit logs of these machines are not intact: {}", .0.join(", "))]
    TeamTampered(Vec<String>),
    #[error(transparent)]
    Queue(#[from] QueueError),
    #[error(transparent)]
    Team(#[from] turnhouse_team::TeamError),
    #[error("nothing was granted")]
    Declined,
    #[error("the audit log is not intact: {0}")]
    Tampered(Fault),
    #[error("cannot read the audit log {}: {source}", path.display())]
    AuditUnreadable { path: PathBuf, source: io::Error },
    #[error(
        "the audit log ends at record {newest}, so it has lost record {after}, or is another log; run `turnhouse audit verify`"
    )]
    PastTheEnd { after: u64, newest: u64 },
    #[error(
        "no call to a model has the id {0}; `turnhouse audit list --event provider_intent` lists them"
    )]
    NoCall(String),
    #[error("the captured request cannot be read: {0}")]
    Capture(io::Error),
    #[error(
        "the captured request does not match the log's digest: one of them, or digest.key, has changed"
    )]
    CaptureDiffers,
    #[error("cannot use the checkpoint {}: {source}", path.display())]
    Checkpoint { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Signing(#[from] turnhouse_gate::audit::SigningError),
    #[error(transparent)]
    Index(#[from] turnhouse_index::IndexError),
    #[error("cannot listen on port {port}: {source}; choose another with --port")]
    Port { port: u16, source: io::Error },
    #[error("cannot use {}: {source}; mend it, or set TURNHOUSE_GATEWAY_TOKEN", path.display())]
    Token { path: PathBuf, source: io::Error },
    #[error(
        "the editor cannot be understood: {0}; `turnhouse acp` takes JSON-RPC, one object a line"
    )]
    EditorProtocol(turnhouse_rpc::Closed),
    #[error("the daemon did not start: {0}")]
    NotStarted(String),
    #[error(
        "a daemon owns {} but does not answer on its socket; look for a stuck `turnhouse daemon` \
         process, and end it",
        .0.display()
    )]
    Unresponsive(PathBuf),
    #[error(
        "the daemon is version {version} and speaks API version {api_version}, which this command \
         does not; `turnhouse restart` replaces it with this version"
    )]
    Incompatible { version: String, api_version: u32 },
    #[error(
        "the daemon ended before it answered; `turnhouse session show {0}` says whether the turn began"
    )]
    Unanswered(String),
    #[error(transparent)]
    Backup(#[from] BackupError),
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Change(#[from] ChangeError),
    #[error(transparent)]
    Digest(#[from] DigestError),
    #[error(transparent)]
    Host(#[from] HostError),
    #[error(transparent)]
    Home(#[from] HomeError),
    #[error(transparent)]
    Records(#[from] RecordsError),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Daemon(#[from] DaemonError),
    #[error("cannot read the prompt: {0}")]
    Readline(#[from] rustyline::error::ReadlineError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Failure {
    /// Prints the failure, and gives the exit code: 2 for misuse, 3 for a refusal, 130 for a
    /// cancel, and 1 for anything else.
    pub(crate) fn report(self) -> ExitCode {
        let code = match &self {
            // Whoever was reading, such as `head`, has all that it wants.
            Self::Io(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                return ExitCode::SUCCESS;
            }
            Self::Usage(_)
            | Self::Queue(QueueError::Several(_))
            | Self::Client(ClientError::Refused { code: RemoteError::INVALID_PARAMS, .. }) => 2,
            Self::Turn(error) if error.code.is_refusal() => 3,
            Self::Refused(_)
            | Self::PolicyNotInForce(_)
            | Self::Change(ChangeError::Refused(_)) => 3,
            Self::Host(error) if error.code().is_refusal() => 3,
            Self::Client(ClientError::Refused { code, .. }) if *code == i64::from(REFUSED) => 3,
            Self::Canceled | Self::HungUp => 130,
            _ => 1,
        };
        terminal::note(format!("turnhouse: {self}"));
        ExitCode::from(code)
    }
}

/// Why an argument's value is refused. clap puts the argument's name in front.
#[derive(Debug, thiserror::Error)]
#[error("it must be {0}")]
pub(crate) struct MustBe(pub(crate) &'static str);

/// For `map_err`: says which extension a manifest's error is about.
pub(crate) fn invalid_manifest(id: &str) -> impl FnOnce(ManifestError) -> HostError {
    move |source| HostError::Manifest { id: id.to_owned(), source: source.into() }
}
