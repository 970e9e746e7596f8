use turnhouse_protocol::{ErrorCode, TurnError};

/// Why a turn stopped short.
#[derive(Clone, Debug)]
pub enum Halt {
    Canceled,
    Failed(TurnError),
}

impl Halt {
    pub fn interrupted() -> Self {
        let message = "the daemon stopped before the turn ended; the session can go on from here";
        Self::Failed(TurnError::new(ErrorCode::Interrupted, message))
    }
}

impl<E: Into<TurnError>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}
