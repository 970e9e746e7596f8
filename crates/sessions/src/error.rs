use turnhouse_protocol::{ErrorCode, TurnError};
use turnhouse_store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum SessionError {
    #[error("there is no session with that id; `turnhouse session list` shows those that exist")]
    NoSession,
    #[error("the ids of several sessions begin so; give more of one: {0}")]
    Ambiguous(String),
    #[error("the session was created read_only, and stays so; start another")]
    StaysReadOnly,
    #[error("the session's settings are damaged, so it cannot be changed")]
    DamagedSettings,
    #[error("there is no turn left to undo; a redo takes back the last undo")]
    NothingToUndo,
    #[error("there is nothing to redo: the session's last turn is no undo")]
    NothingToRedo,
    #[error("{0}")]
    Workspace(TurnError),
    #[error("there is no turn with that id")]
    NoTurn,
    #[error("no request with that id is waiting; it has been answered, or its turn has ended")]
    NoApproval,
    #[error(
        "no call with that id waits for a result; it has been answered, timed out, or been canceled"
    )]
    NoToolRequest,
    #[error(transparent)]
    History(#[from] crate::seed::InvalidHistory),
    #[error("that turn has ended, or is not one that can be steered; start another")]
    TurnEnded,
    #[error("that turn has no lease: it has ended, its lease has run out, or it began with none")]
    NoLease,
    #[error("that turn has not finished; wait for it, or cancel it")]
    TurnUnfinished,
    #[error(
        "the session, or a child of it, has a turn that has not ended; wait for it, or cancel it"
    )]
    SessionActive,
    #[error("busy: there are too many {0}; try again when some have ended")]
    Busy(&'static str),
    #[error("busy: the daemon is stopping; try again in a moment")]
    Stopping,
    #[error(transparent)]
    Prompt(#[from] InvalidPrompt),
    #[error(transparent)]
    Storage(#[from] StoreError),
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidPrompt {
    #[error(
        "prompt may hold only text blocks and base64 image blocks, and PDFs as base64 document blocks"
    )]
    Block,
    #[error("prompt is empty")]
    Empty,
    #[error("prompt is larger than the limit of {0} bytes")]
    TooLarge(usize),
}

impl From<SessionError> for TurnError {
    fn from(error: SessionError) -> Self {
        let code = match error {
            SessionError::Workspace(error) => return error,
            SessionError::Busy(_) => ErrorCode::BudgetExceeded,
            SessionError::Prompt(_) => ErrorCode::ContextOverflow,
            SessionError::Stopping | SessionError::TurnEnded | SessionError::NoLease => {
                ErrorCode::Interrupted
            }
            // Within a turn, these mean that the store lacks what the turn left there.
            SessionError::NoSession
            | SessionError::Ambiguous(_)
            | SessionError::StaysReadOnly
            | SessionError::DamagedSettings
            | SessionError::NothingToUndo
            | SessionError::NothingToRedo
            | SessionError::NoTurn
            | SessionError::NoApproval
            | SessionError::NoToolRequest
            | SessionError::History(_)
            | SessionError::TurnUnfinished
            | SessionError::SessionActive
            | SessionError::Storage(_) => ErrorCode::Storage,
        };
        Self::new(code, error)
    }
}
